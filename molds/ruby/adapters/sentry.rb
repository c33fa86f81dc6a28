# frozen_string_literal: true

module Refork
  # Sends what Sentry has gathered before a fork can copy it, or an exit lose it.
  class SentryAdapter < Adapter
    # In seconds. A promotion can be tried again, and an exit cannot.
    PATIENCE_AT_FORK = 1
    PATIENCE_AT_EXIT = 3
    PERIODIC_THREAD = %r{/sentry/(session_flusher|threaded_periodic_worker|\w+_buffer|metrics/\w+)\.rb:}

    library "sentry-ruby", version: "Sentry::VERSION", understands: "5.3"..."8"

    def before_fork = flush(PATIENCE_AT_FORK)

    # Sentry's own exit handler waits for one second, and in early versions drops the sessions.
    def before_exit = flush(PATIENCE_AT_EXIT)

    def work = ("events for Sentry" if sending?)

    def judge
      # Each is started again when there is something for it to send.
      mark(threads(PERIODIC_THREAD), :safe)
      mark(opened_by(senders&.threads.to_a), :passing)
      mark_state("events on their way", :passing) if sending?
    end

    private

    def flush(patience)
      return unless Sentry.initialized?

      Sentry.session_flusher&.flush
      Sentry.metrics_aggregator&.flush(force: true) if Sentry.respond_to?(:metrics_aggregator)
      deadline = now + patience
      sleep 0.005 while sending? && now < deadline
      client = Sentry.get_main_hub.current_client
      client.flush if client.respond_to?(:flush)
    end

    def sending? = senders&.tasks&.positive?

    # There is none before `Sentry.init`, or if each event is sent by its caller.
    def senders
      executor = Sentry.background_worker&.instance_variable_get(:@executor)
      ConcurrentPool.new(executor) if executor.is_a?(Concurrent::ThreadPoolExecutor)
    end

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end
end
