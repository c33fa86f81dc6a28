# frozen_string_literal: true

module Refork
  # The threads that only the kernel lists: Ruby's own, and those that an extension or a C library started.
  module NativeThreads
    Task = Struct.new(:native_thread_id, :name)

    # The allocator restarts or does without them.
    HARMLESS = %w[jemalloc_bg_thd].freeze
    # Before 3.3 Ruby parks an ended thread's native thread for reuse.
    PARKS = (RUBY_VERSION.split(".").map(&:to_i) <=> [3, 3]).negative?
    # Seconds to wait for a Ruby thread that is just starting or ending, and so looks like a native one.
    SETTLING = 0.25

    class << self
      def list = unknown_ids.map { |id| Task.new(id, name_of(id)) }.select(&:name)

      # Before any library has loaded, the only one is the timer thread that Ruby has from 3.3.
      def note_timer
        @restarted = unknown_ids
      end

      # A fork restarts the timer thread on both sides, and may start others. All these come back.
      def across_fork
        before = unknown_ids
        yield.tap { @restarted = unknown_ids.then { |ids| (ids & @restarted) | (ids - before) } }
      end

      def harmless
        Refork.wait_until(SETTLING) { settled? }
        parked = PARKS ? parked_ids((unknown_ids - @restarted).size) : []
        tasks = list.select { |task| HARMLESS.include?(task.name) }
        tasks + (@restarted + parked).map { |id| Task.new(id) }
      end

      private

      def unknown_ids
        Dir.children("/proc/self/task").map(&:to_i) - Thread.list.map(&:native_thread_id) - [Process.pid]
      end

      def settled?
        Thread.list.all? { |thread| thread.native_thread_id&.positive? } &&
          (unknown_ids - @restarted).all? { |id| ProcessInfo.read("self/task/#{id}")&.state == "S" }
      end

      def name_of(id)
        File.read("/proc/self/task/#{id}/comm").chomp
      rescue SystemCallError
        nil
      end

      # New threads take the parked ones, and so show which those are.
      def parked_ids(count)
        ids = Queue.new
        gate = Queue.new
        probes = Array.new(count) { Thread.new { ids.push(Thread.current.native_thread_id) && gate.pop } }
        Array.new(count) { ids.pop }
      ensure
        gate.close
        probes&.each(&:join)
      end
    end
  end
end
