# frozen_string_literal: true

module Refork
  # What MallocHoles does, for jemalloc 5, which can tell how many holes each of its size classes has.
  module JemallocHoles
    PAGE = 4096
    # From jemalloc(3).
    ALL_ARENAS = 4096
    NO_CACHE = 1 << 8
    ARENA_SHIFT = 20

    @fillers = String.new

    class << self
      # Only if Ruby's own blocks come from it, and it keeps statistics.
      def possible?
        return false unless Native.address("mallctl") && (before = read("thread.allocated"))

        Native.free(Native.malloc(PAGE))
        read("thread.allocated") > before && !read("stats.arenas.0.bins.0.curslabs").nil?
      end

      def reopen
        release(@fillers.unpack("Q*"))
        @fillers.clear
        @fillers = String.new(capacity: 1 << 22)
      end

      def fill
        control("thread.tcache.flush")
        control("epoch", new: [1].pack("Q"))
        arenas = read("arenas.narenas", "L").times.select { |arena| read("stats.arenas.#{arena}.pactive") }
        read("arenas.nbins", "L").times { |bin| arenas.each { |arena| fill_bin(arena, bin) } }
        trim
      end

      def trim = control("arena.#{ALL_ARENAS}.purge")

      private

      # A page that is at least half empty stays open. Otherwise each generation's few survivors would take
      # new pages, and the mold would grow.
      def fill_bin(arena, bin)
        size = read("arenas.bin.#{bin}.size")
        return if size >= PAGE / 2

        flags = ((arena + 1) << ARENA_SHIFT) | NO_CACHE
        pages = Array.new(holes(arena, bin)) { allocate.call(size, flags) }.group_by { |block| block / PAGE }
        kept, given_back = pages.values.partition { |blocks| blocks.size * size < PAGE / 2 }
        release(given_back.flatten)
        kept.flatten.pack("Q*", buffer: @fillers)
      end

      def holes(arena, bin)
        slabs, used = %w[curslabs curregs].map { |name| read("stats.arenas.#{arena}.bins.#{bin}.#{name}") }
        [(slabs * read("arenas.bin.#{bin}.nregs", "L")) - used, 0].max
      end

      def release(blocks)
        @free ||= Native.function("dallocx", :void, :long, :int)
        blocks.each { |block| @free.call(block, NO_CACHE) unless block.zero? }
      end

      def allocate = @allocate ||= Native.function("mallocx", :long, :long, :int)

      def read(name, format = "Q")
        value = [0].pack(format)
        value.unpack1(format) if control(name, old: value)
      end

      def control(name, old: nil, new: nil)
        @control ||= Native.function("mallctl", :int, :voidp, :voidp, :voidp, :voidp, :long)
        @control.call("#{name}\0", old, old && [old.bytesize].pack("Q"), new, new&.bytesize || 0).zero?
      end
    end
  end
end
