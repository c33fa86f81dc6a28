# frozen_string_literal: true

module Refork
  # Looks into one of concurrent-ruby's thread pools.
  class ConcurrentPool
    def initialize(executor)
      @all, @ready, @queued = executor.send(:synchronize) do
        own = executor.instance_variable_get(:@ruby_pid) == Process.pid
        %i[@pool @ready @queue].map { |name| own ? executor.instance_variable_get(name).dup : [] }
      end
    end

    def threads = threads_of(@all)

    # From 1.1.10 each comes with the time of its last task.
    def idle_threads = threads_of(@ready.map { |worker, _time| worker })

    def busy_threads = threads - idle_threads

    # Those that are running or queued.
    def tasks = busy_threads.size + @queued.size

    private

    def threads_of(workers) = workers.map { |worker| worker.instance_variable_get(:@thread) }.select(&:alive?)
  end
end
