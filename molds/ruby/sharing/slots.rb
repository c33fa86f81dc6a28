# frozen_string_literal: true

module Refork
  # The sizes of slot that this Ruby keeps objects in, as it tells them. They differ from version to version.
  module Slots
    # `filler` makes an object that takes one such slot and nothing else. `majors` counts those forced.
    Pool = Struct.new(:slot_size, :slots, :free, :filler, :majors)

    class << self
      def page_size = GC::INTERNAL_CONSTANTS[:HEAP_PAGE_SIZE]
      def smallest = GC::INTERNAL_CONSTANTS.values_at(:BASE_SLOT_SIZE, :RVALUE_SIZE).compact.first

      # Those for which a filler can be made.
      def pools = heaps.filter_map { |heap| pool(heap) }

      private

      def heaps
        return GC.stat_heap.values if GC.respond_to?(:stat_heap) && GC.stat_heap.any?

        [{ slot_size: smallest, heap_eden_slots: GC.stat(:heap_available_slots) }]
      end

      def pool(heap)
        size, slots = heap.values_at(:slot_size, :heap_eden_slots)
        return unless page_size && size && slots && (filler = filler_for(size))

        Pool.new(size, slots, free_in(heap), filler, heap.fetch(:force_major_gc_count, 0))
      end

      # Before 3.3 Ruby counts only for all sizes together.
      def free_in(heap)
        slots, made, freed = heap.values_at(:heap_eden_slots, :total_allocated_objects, :total_freed_objects)
        return slots - made + freed if made && freed

        slots * GC.stat(:heap_free_slots) / GC.stat(:heap_available_slots)
      end

      # A short string lies within its slot.
      def filler_for(size)
        require "objspace.so"
        (@fillers ||= {}).fetch(size) do
          length = (0..size).find { |each| ObjectSpace.memsize_of("\0" * each) == size }
          @fillers[size] = length && -> { "\0" * length }
        end
      end
    end
  end
end
