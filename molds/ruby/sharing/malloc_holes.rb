# frozen_string_literal: true

module Refork
  # A warm process has small free blocks all over malloc's heap. A worker that allocates from them
  # writes to nearly every page, and so copies it. Once the mold has taken those blocks, its workers
  # allocate on a few pages of their own.
  module MallocHoles
    # Blocks of this size and more span whole pages, which cost no more than fresh ones.
    LARGE = 16_384
    # Falling, so that few blocks fill a hole. Each uses a glibc size class in full.
    SIZES = [8184, 4088, 2040, *1016.step(24, -16)].freeze
    # What `malloc_trim` leaves at the top of the heap, at most.
    TOP = 8192
    # Of one size. It bounds the time; the heap's own extent bounds the memory.
    MAX_BLOCKS = 1 << 20
    # Later molds fill no more than the most that one of these did. Otherwise each generation's few survivors
    # would take new pages, and the mold would grow.
    FIRST_MOLDS = 8

    @fillers = String.new
    @taken = 0
    @first_totals = []

    class << self
      def possible? = Native.glibc_malloc?

      # Gives back what earlier molds took, so that holes can merge. That writes to most pages.
      def reopen
        release(@fillers)
        @taken = 0
      end

      def fill
        bottom = heap_start or return

        top = Native.function("sbrk", :long, :long)
        trim
        take_small_holes(bottom...(top.call(0) - TOP))
        trim
      end

      # Gives the heap's free pages back to the kernel.
      def trim = (@trim ||= Native.function("malloc_trim", :int, :long)).call(0)

      private

      def take_small_holes(heap)
        take(LARGE - 8, heap, large = String.new(capacity: 1 << 18))
        small = String.new(capacity: 1 << 22)
        counts = SIZES.to_h { |size| [size, take(size, heap, small)] }
        release(small, surplus(counts))
        @fillers << small
        small.clear
      rescue NoMemoryError
        release(small) if small
      ensure
        release(large) if large
      end

      # How many fillers to give back. The largest go first: their holes span the fewest pages.
      def surplus(counts)
        total = @taken + counts.sum { |size, count| size * count }
        @first_totals << total if @first_totals.size < FIRST_MOLDS
        @taken = [total, @first_totals.max].min
        excess = total - @taken
        counts.sum do |size, count|
          given_back = [count, excess / size].min
          excess = given_back < count ? 0 : excess - (given_back * size)
          given_back
        end
      end

      # Allocates until malloc has no hole of that size, and turns to the top of the heap or to a mapping.
      def take(size, heap, addresses)
        before = addresses.bytesize
        cell = []
        MAX_BLOCKS.times do
          address = cell[0] = Native.malloc(size)
          # A small block would stay in malloc's cache, and the heap's top would rise for good.
          break Native.free(Native.realloc(address, LARGE)) unless heap.cover?(address)

          cell.pack("Q", buffer: addresses)
        end
        (addresses.bytesize - before) / 8
      end

      def release(addresses, count = addresses.bytesize / 8)
        count.times { |index| Native.free(addresses.unpack1("Q", offset: index * 8)) }
        count * 8 == addresses.bytesize ? addresses.clear : addresses[0, count * 8] = ""
      end

      def heap_start
        File.binread("/proc/self/maps")[/^(\h+)-.* \[heap\]$/, 1]&.hex
      rescue SystemCallError
        nil
      end
    end
  end
end
