# frozen_string_literal: true

module Refork
  # Gives a heap free slots of every size. Ruby runs a major collection, which unshares most of a
  # worker, when a minor one leaves under a fifth of a size's slots free, and from 3.4 on an empty page does
  # not count. So one object stays on each spare page. Workers share the spare pages that they do not need.
  module Headroom
    FREE_SHARE = 0.3
    # Ruby's own goal. Collections fall in the middle of jobs and of requests that overlap, and leave more.
    FREE_SHARE_IF_BUSY = 0.4
    # Adding room writes to all that there is, so a later mold waits until this much is lacking.
    SLACK = 0.04
    # Ruby takes each size to have at least this many.
    LEAST_SLOTS = 10_000
    SCARCE_SHARE = 0.05
    AMPLE_SHARE = 0.15
    # A size is cramped if it forces major collections with fewer minor ones between them.
    CRAMPED_MINORS = 40
    WIDE_SHARE = 0.5

    @keepers = []
    @had_room = false
    # By size of slot: its forced major collections, and the minor ones so far, when it was last judged.
    @judged = {}

    class << self
      attr_writer :requests_overlap

      def reopen
        @keepers.clear
        @judged.clear
      end

      # With the collector off.
      def add
        is_first = @keepers.empty?
        share = @requests_overlap || Programs.any_chosen? ? FREE_SHARE_IF_BUSY : FREE_SHARE
        Slots.pools.each do |pool|
          next add_to(pool, WIDE_SHARE) if cramped?(pool)

          add_to(pool, share) if is_first || pool.free < pool.slots * (share - SLACK)
        end
      end

      # In a worker, with the collector off. Ruby grows a size only if a major collection leaves under a fifth
      # free. Just short of that, requests that overlap can force one after another for good.
      # Returns whether it has added room.
      def widen
        return false if @majors == (majors = GC.stat(:major_gc_count))

        @majors = majors
        Slots.pools.select { |pool| cramped?(pool) }.each { |pool| add_to(pool, WIDE_SHARE) }.any?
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

      def cramped?(pool)
        now = [pool.majors, GC.stat(:minor_gc_count)]
        majors, minors = now.zip(@judged[pool.slot_size] ||= now).map { |count, before| count - before }
        return false if majors < 3

        @judged[pool.slot_size] = now
        minors < majors * CRAMPED_MINORS && pool.free < pool.slots * WIDE_SHARE
      end

      def add_to(pool, share)
        slots = [(pool.slots - pool.free) / (1 - share), LEAST_SLOTS].max
        spare = Array.new((slots * share).ceil) { pool.filler.call }
        # Pages lose a few slots to their header, and none may be missed.
        per_page = (Slots.page_size / pool.slot_size) - 4
        (0...spare.size).step(per_page) { |index| @keepers << spare[index] }
        spare.clear
      end

      # For the size that has the most slots, as a share of those.
      def room
        growth, empty_pages = GC.stat.values_at(:heap_allocatable_slots, :heap_empty_pages)
        return unless growth && empty_pages && (pool = Slots.pools.max_by(&:slots))

        (pool.free + (empty_pages * Slots.page_size / pool.slot_size) + growth).fdiv(pool.slots)
      end
    end
  end
end
