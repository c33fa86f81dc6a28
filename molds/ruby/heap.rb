# frozen_string_literal: true

module Refork
  # All care of the garbage collector and the allocator, so that workers keep sharing the mold's pages.
  module Heap
    @levers = []

    class << self
      # Those of the `sharing` settings that are on, and work in this Ruby.
      attr_reader :levers

      def before_load(wanted)
        @wanted = wanted
        use("early_jit") { EarlyJit.start }
      end

      def after_load
        use("fill_holes") { allocator }
        use("trim") { allocator }
        use("defer_major_gc") { true }
      end

      # In each mold: ages and packs the survivors, so that workers' collections leave their pages shared.
      def tidy
        LiveMemory.mallinfo
        EarlyJit.review if levers.include?("early_jit")
        holes = allocator if levers.include?("fill_holes")
        holes&.reopen
        Headroom.drop
        pack
        make_headroom if levers.include?("defer_major_gc")
        without_gc { holes&.fill }
      end

      # In a worker, between requests.
      def collect_young(trim:)
        GC.start(full_mark: false)
        # Otherwise the next collection would be a major one, and might fall into a request.
        GC.start if levers.include?("defer_major_gc") && major_due?
        allocator.trim if trim && levers.include?("trim")
      end

      private

      def major_due? = GC.latest_gc_info[:need_major_by] || Headroom.used_up?

      def use(lever)
        levers << lever if @wanted.include?(lever) && yield
      end

      def allocator = @allocator ||= [MallocHoles, JemallocHoles].find(&:possible?)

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

      def make_headroom
        without_gc { Headroom.add }
        GC.start(full_mark: false)
      end

      def without_gc
        disabled = GC.disable
        yield
      ensure
        GC.enable unless disabled
      end
    end
  end
end
