# frozen_string_literal: true

module Refork
  # All care of the garbage collector and the allocator, so that workers keep sharing the mold's pages.
  module Heap
    # The collections that an object must survive.
    AGE_OF_THE_OLD = GC::INTERNAL_CONSTANTS.fetch(:RVALUE_OLD_AGE, 3)

    @levers = []
    # Bytes from malloc since the last full collection, which Ruby has been made to forget.
    @forgiven = 0

    class << self
      # Those of the `sharing` settings that are on, and work in this Ruby.
      attr_reader :levers

      def before_load(wanted)
        @wanted = wanted
        use("early_jit") { EarlyJit.start }
      end

      def after_load
        EarlyJit.booted if levers.include?("early_jit")
        use("fill_holes") { allocator }
        use("trim") { allocator }
        use("defer_major_gc") { true }
      end

      # In each mold. It ages the survivors, so that workers' collections leave their pages shared, and
      # moves none, since extensions keep addresses. Unless it is `full`, it touches only what is young.
      def tidy(full:)
        LiveMemory.mallinfo
        EarlyJit.review if levers.include?("early_jit")
        holes = allocator if levers.include?("fill_holes")
        full ? collect_all(holes) : GC.start(full_mark: false)
        without_gc { defer_major } if levers.include?("defer_major_gc")
        AGE_OF_THE_OLD.times { GC.start(full_mark: false) }
        without_gc { holes&.fill }
      end

      # What the objects take, dead or alive.
      def size = LiveMemory.size + (LiveMemory.mallinfo ? 0 : @forgiven)

      # In a worker, between requests.
      def collect_young(trim:)
        GC.start(full_mark: false)
        keep_majors_out_of_requests if levers.include?("defer_major_gc")
        allocator.trim if trim && levers.include?("trim")
      end

      private

      def keep_majors_out_of_requests
        GC.start if GC.latest_gc_info[:need_major_by] || Headroom.used_up?
        GC.start(full_mark: false) if without_gc { Headroom.widen }
      end

      def use(lever)
        levers << lever if @wanted.include?(lever) && yield
      end

      def allocator = @allocator ||= [MallocHoles, JemallocHoles].find(&:possible?)

      def collect_all(holes)
        [holes, SlotHoles, Headroom].compact.each(&:reopen)
        @forgiven = 0
        GC.start
        return unless holes

        without_gc { SlotHoles.fill }
        GC.start(full_mark: false)
      end

      # Ruby also runs a major collection once malloc has given enough since the last. Every worker would
      # inherit that count, and all would copy the heap at the same time.
      def defer_major
        Headroom.add
        @adjust ||= Native.function("rb_gc_adjust_memory_usage", :void, :long)
        return unless @adjust && (bytes = GC.stat[:oldmalloc_increase_bytes])

        @adjust.call(-bytes)
        @forgiven += bytes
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
