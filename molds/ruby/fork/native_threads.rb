# frozen_string_literal: true

module Refork
  # Threads that an extension or a C library started, which only the kernel lists.
  module NativeThreads
    # The allocator restarts or does without them.
    HARMLESS = %w[jemalloc_bg_thd].freeze
    # From 3.3 Ruby has a timer thread, which keeps the process's name.
    TIMER_THREAD = (RUBY_VERSION.split(".").map(&:to_i) <=> [3, 3]) >= 0

    Task = Struct.new(:native_thread_id, :name)

    class << self
      def list = unknown_ids.map { |id| Task.new(id, name_of(id)) }.select(&:name)

      def names
        return [] if names_of(unknown_ids).empty?

        # A Ruby thread that has just ended needs a moment to exit or to be parked.
        sleep 0.02
        ids = unknown_ids
        names_of(ids - parked_ids(ids.size)).uniq
      end

      private

      def unknown_ids
        Dir.children("/proc/self/task").map(&:to_i) - Thread.list.map(&:native_thread_id) - [Process.pid]
      end

      def names_of(ids)
        names = ids.filter_map { |id| name_of(id) } - HARMLESS
        timer = names.index(name_of(Process.pid)) if TIMER_THREAD
        names.delete_at(timer) if timer
        names
      end

      def name_of(id)
        File.read("/proc/self/task/#{id}/comm").chomp
      rescue SystemCallError
        nil
      end

      # Before 3.3 Ruby parks an ended thread's native thread for reuse. New threads show which those are.
      def parked_ids(count)
        return [] if TIMER_THREAD

        ids = Queue.new
        gate = Queue.new
        probes = Array.new(count) { Thread.new { ids.push(Thread.current.native_thread_id) && gate.pop } }
        Array.new(count) { ids.pop }
      ensure
        gate&.close
        probes&.each(&:join)
      end
    end
  end
end
