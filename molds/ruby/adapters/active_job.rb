# frozen_string_literal: true

module Refork
  # The `:async` adapter keeps jobs in memory. A worker's forks forget them, and it runs them before it exits.
  class ActiveJobAdapter < Adapter
    SCHEDULER = "ActiveJob::QueueAdapters::AsyncAdapter::Scheduler"
    JOB = "ActiveJob::QueueAdapters::AsyncAdapter::JobWrapper"
    # Seconds that a fork waits for running jobs, which hold connections.
    WAIT = 0.5

    library "activejob", version: "ActiveJob::VERSION::STRING", understands: "5.2"..."9"
    tracks SCHEDULER

    def after_load = ConcurrentTimer.excuses << method(:job?)
    def before_fork = busy? && Refork.wait_until(WAIT) { running.zero? }

    def work
      count = busy? ? scheduled + running : 0
      "#{count} Active Job #{count == 1 ? "job" : "jobs"}" if count.positive?
    end

    def jobs = work && "pending jobs of Active Job"

    private

    def busy? = loaded(SCHEDULER) && threads(ConcurrentRubyAdapter::THREADS).any?
    def job?(timer) = loaded(JOB)&.then { |type| timer.arguments.first.is_a?(type) }
    def scheduled = ConcurrentTimer.pending(::Concurrent.global_timer_set).count { |timer| job?(timer) }

    def running
      executors = Adapters.instances(SCHEDULER).filter_map do |each|
        each.instance_variable_get(:@async_executor)
      end
      executors.sum { |executor| ConcurrentPool.new(executor).tasks }
    end
  end
end
