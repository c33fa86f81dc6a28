# frozen_string_literal: true

module Refork
  # In its async mode, GoodJob runs jobs on the threads of the process that has enqueued them.
  class GoodJobAdapter < Adapter
    TIMERS = "GoodJob::Scheduler::TimerSet"

    library "good_job", version: "GoodJob::VERSION", understands: "3.15"..."5"
    tracks TIMERS

    # Its jobs are in the database, and its heartbeat is each process's own.
    def after_load = ConcurrentTimer.excuses << ->(timer) { timer.origin&.to_h&.fetch(:library, nil) == name }

    # Otherwise the jobs that this process was to wake for would wait for another's next poll.
    def before_exit
      each(TIMERS) do |set|
        times = ConcurrentTimer.pending(set).map { |timer| (Time.now + timer.delay).to_f }
        times.each { |time| ::GoodJob::Notifier.notify({ scheduled_at: time, fanout: true }) }
      end
    end

    def work
      count = ::GoodJob::Scheduler.instances.sum { |it| it.stats.fetch(:active_threads) }
      "#{count} #{count == 1 ? "job" : "jobs"} of GoodJob" if count.positive?
    end

    def jobs = work && "running jobs of GoodJob"

    def against_job(program)
      is_async = ::GoodJob.configuration.execution_mode.to_s.start_with?("async")
      "GoodJob has started in its async mode while the app loaded" if program.name == "good_job" && is_async
    end
  end
end
