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
    # What a string's slot holds beside its text.
    STRING_OVERHEAD = 25

    @keepers = []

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

      private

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
