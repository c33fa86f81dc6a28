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

    @fillers = String.new

    class << self
      def possible? = Native.glibc_malloc?

      # Gives back what the last mold took, so that holes can merge and none are lost for good.
      def reopen = release(@fillers)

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
        @fillers = String.new(capacity: 1 << 22)
        SIZES.each { |size| take(size, heap, @fillers) }
      rescue NoMemoryError
        reopen
      ensure
        release(large) if large
      end

      # Allocates until malloc has no hole of that size, and turns to the top of the heap or to a mapping.
      def take(size, heap, addresses)
        cell = []
        MAX_BLOCKS.times do
          address = cell[0] = Native.malloc(size)
          # A small block would stay in malloc's cache, and the heap's top would rise for good.
          break Native.free(Native.realloc(address, LARGE)) unless heap.cover?(address)

          cell.pack("Q", buffer: addresses)
        end
      end

      def release(addresses)
        (addresses.bytesize / 8).times { |index| Native.free(addresses.unpack1("Q", offset: index * 8)) }
        addresses.clear
      end

      def heap_start
        File.binread("/proc/self/maps")[/^(\h+)-.* \[heap\]$/, 1]&.hex
      rescue SystemCallError
        nil
      end
    end
  end
end
