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

    @fillers = String.new

    class << self
      # Gives back what the last mold took, so that holes can merge and none are lost for good.
      def reopen
        (@fillers.bytesize / 8).times { |index| Fiddle.free(@fillers.unpack1("Q", offset: index * 8)) }
        @fillers.clear
      end

      def fill
        return unless (trim = function("malloc_trim", :TYPE_INT)) && (sbrk = function("sbrk", :TYPE_LONG))

        without_gc do
          trim.call(0)
          limit = sbrk.call(0) - TOP
          large = take(LARGE - 8, limit, String.new(capacity: 1 << 18))
          @fillers = String.new(capacity: 1 << 22)
          SIZES.each { |size| take(size, limit, @fillers) }
          large.unpack("Q*").each { |address| Fiddle.free(address) }
          trim.call(0)
        end
      end

      private

      # Allocates until malloc has no hole of that size, and turns to the top of the heap.
      def take(size, limit, addresses)
        cell = []
        cell.pack("Q", buffer: addresses) while (cell[0] = Fiddle.malloc(size)) + size < limit
        Fiddle.free(cell[0])
        addresses
      end

      def without_gc
        disabled = GC.disable
        yield
      ensure
        GC.enable unless disabled
      end

      def function(name, result)
        # Newer Rubies warn that it is not in the Gemfile, and then refuse it.
        Refork.quietly { require "fiddle" }
        Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], [Fiddle::TYPE_LONG], Fiddle.const_get(result))
      rescue LoadError, StandardError
        nil
      end
    end
  end
end
