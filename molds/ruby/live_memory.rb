# frozen_string_literal: true

module Refork
  # What the app's objects and malloc's blocks take, read after a collection. Unlike the resident size,
  # it shows a leak at the request that made it.
  class LiveMemory
    # `struct mallinfo2`, and its fields `hblkhd` and `uordblks`.
    MALLINFO_SIZE = 80
    IN_USE = "x32Qx16Q"

    # Only on x86-64 is a returned struct a first argument, which Fiddle can pass.
    def self.find_mallinfo
      return unless RUBY_PLATFORM.start_with?("x86_64") && Native.glibc_malloc?

      Native.function("mallinfo2", :voidp, :voidp)
    end

    # In a mold, so that its workers share it.
    def self.mallinfo = defined?(@mallinfo) ? @mallinfo : @mallinfo = find_mallinfo

    def self.size = new.size

    # As of the last lap.
    attr_reader :size

    def initialize
      @size = 0
      lap
    end

    # Bytes since the last lap, or nil if they are unknown.
    def lap
      last = @size
      majors = @majors
      @size = slots + blocks
      @majors = GC.stat(:major_gc_count)
      # Ruby's own count starts again at each major collection.
      @size - last if self.class.mallinfo || majors == @majors
    end

    private

    def slots
      heaps = GC.respond_to?(:stat_heap) ? GC.stat_heap.values : []
      return GC.stat(:heap_live_slots) * Slots.smallest.to_i unless heaps.first&.key?(:total_freed_objects)

      heaps.sum { |heap| heap[:slot_size] * (heap[:total_allocated_objects] - heap[:total_freed_objects]) }
    end

    def blocks
      mallinfo = self.class.mallinfo or return GC.stat(:oldmalloc_increase_bytes)

      mallinfo.call(@info ||= "\0".b * MALLINFO_SIZE)
      @info.unpack(IN_USE).sum
    end
  end
end
