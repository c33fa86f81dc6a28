# frozen_string_literal: true

module Refork
  # Gives a packed heap free slots of every size. Ruby runs a major collection, which unshares most of a
  # worker, when a minor one leaves under a fifth of a size's slots free, and from 3.4 on an empty page does
  # not count. So one object stays on each spare page. Workers share the spare pages that they do not need.
  module Headroom
    FREE_SHARE = 0.3
    # Ruby takes each size to have at least this many.
    LEAST_SLOTS = 10_000
    SMALLEST_SLOT = 40
    SCARCE_SHARE = 0.05
    AMPLE_SHARE = 0.15
    # What a string's slot holds beside its text.
    STRING_OVERHEAD = 25

    @keepers = []
    @had_room = false

    class << self
      def drop = @keepers.clear

      # With the collector off.
      def add
        pools.each do |slot_size, live|
          slots = [live / (1 - FREE_SHARE), LEAST_SLOTS].max
          spare = Array.new((slots * FREE_SHARE).ceil) { filler(slot_size) }
          per_page = GC::INTERNAL_CONSTANTS[:HEAP_PAGE_SIZE] / slot_size
          # Pages lose a few slots to their header, and none may be missed.
          (0...spare.size).step(per_page - 4) { |index| @keepers << spare[index] }
          spare.clear
        end
      end

      # After a minor collection. From 3.4 on, Ruby announces no major one while the heap may grow by a page.
      # It says so once, until there has been room again, since a heap may be full of what is alive.
      def used_up?
        share = room or return false
        used_up = @had_room && share < SCARCE_SHARE
        @had_room = share > AMPLE_SHARE || (@had_room && !used_up)
        used_up
      end

      private

      # For the smallest objects, as a share of their slots.
      def room
        growth, empty_pages = GC.stat.values_at(:heap_allocatable_slots, :heap_empty_pages)
        return unless growth && empty_pages

        pool = GC.stat_heap(0)
        free = pool[:heap_eden_slots] - pool[:total_allocated_objects] + pool[:total_freed_objects]
        empty = empty_pages * GC::INTERNAL_CONSTANTS[:HEAP_PAGE_SIZE] / pool[:slot_size]
        (free + empty + growth).fdiv(pool[:heap_eden_slots])
      end

      def filler(slot_size) = slot_size <= SMALLEST_SLOT ? Object.new : "\0" * (slot_size - STRING_OVERHEAD)

      # Each size of slot, and how many objects have it.
      def pools
        heaps = GC.respond_to?(:stat_heap) ? GC.stat_heap.values : []
        return { SMALLEST_SLOT => GC.stat(:heap_live_slots) } if heaps.empty?

        heaps.to_h { |heap| [heap[:slot_size], heap[:heap_eden_slots]] }
      end
    end
  end
end
