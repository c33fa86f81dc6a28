# frozen_string_literal: true

module Refork
  # What MallocHoles does, for the slots that a major collection has freed among Ruby's own objects.
  module SlotHoles
    PAGE = 4096
    # A page with this much room stays open.
    NEARLY_EMPTY = PAGE * 7 / 8

    @fillers = []

    class << self
      def reopen = @fillers.clear

      # With the collector off. It makes no other objects, which would take slots themselves.
      def fill
        Slots.pools.each do |pool|
          holes = Array.new(pool.free) { pool.filler.call }
          room = holes.each_with_object(Hash.new(0)) { |hole, sums| sums[page_of(hole)] += pool.slot_size }
          holes.each { |filler| @fillers << filler if room[page_of(filler)] < NEARLY_EMPTY }
          holes.clear
        end
      end

      private

      def page_of(object) = Native.address_of(object) / PAGE
    end
  end
end
