# frozen_string_literal: true

module Refork
  # A warm process has small free blocks all over malloc's heap. A worker that allocates from them
  # writes to nearly every page, and so copies it. Once the mold has taken those blocks, its workers
  # allocate on a few pages of their own. It needs glibc's malloc and Fiddle, and otherwise does nothing.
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
      # Gives back what the last mold took, so that holes can merge and none are lost for good.
      def reopen = release(@fillers)

      def fill
        return unless glibc_malloc? && (bottom = heap_start)

        trim = function("malloc_trim", Fiddle::TYPE_INT)
        sbrk = function("sbrk", Fiddle::TYPE_LONG)
        without_gc do
          trim.call(0)
          take_small_holes(bottom...(sbrk.call(0) - TOP))
          trim.call(0)
        end
      end

      # Under another allocator, glibc's functions are still there, and describe a heap that is not in use.
      def glibc_malloc?
        # Newer Rubies warn that it is not in the Gemfile, and then refuse it.
        Refork.quietly { require "fiddle" }
        Fiddle::Handle::DEFAULT["malloc"] == Fiddle.dlopen("libc.so.6")["malloc"]
      rescue LoadError, StandardError
        false
      end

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
          address = cell[0] = Fiddle.malloc(size)
          break Fiddle.free(address) unless address >= heap.begin && address + size < heap.end

          cell.pack("Q", buffer: addresses)
        end
      end

      def release(addresses)
        (addresses.bytesize / 8).times { |index| Fiddle.free(addresses.unpack1("Q", offset: index * 8)) }
        addresses.clear
      end

      def heap_start
        File.binread("/proc/self/maps")[/^(\h+)-.* \[heap\]$/, 1]&.hex
      rescue SystemCallError
        nil
      end

      def without_gc
        disabled = GC.disable
        yield
      ensure
        GC.enable unless disabled
      end

      def function(name, result)
        Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], [Fiddle::TYPE_LONG], result)
      end
    end
  end
end
