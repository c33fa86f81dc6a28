# frozen_string_literal: true

module Refork
  # All care of the garbage collector.
  module Heap
    class << self
      # In each mold: ages and packs the survivors, so that workers' collections leave their pages shared.
      def tidy
        LiveMemory.mallinfo
        MallocHoles.reopen
        pack
        MallocHoles.fill
      end

      # In a worker, between requests.
      def collect_young
        GC.start(full_mark: false)
      end

      private

      def pack
        return Process.warmup if Process.respond_to?(:warmup)

        # An object is old once it has survived three collections, and compacting runs one.
        2.times { GC.start }
        compact
      end

      def compact
        GC.respond_to?(:compact) ? GC.compact : GC.start
      rescue NotImplementedError
        GC.start
      end
    end
  end
end
