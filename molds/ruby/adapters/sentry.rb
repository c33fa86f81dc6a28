# frozen_string_literal: true

module Refork
  # Sends what Sentry has gathered before a fork can copy it, or an exit lose it.
  class SentryAdapter < Adapter
    # In seconds. A promotion can be tried again, and an exit cannot.
    PATIENCE_AT_FORK = 1
    PATIENCE_AT_EXIT = 3
    PERIODIC_THREAD = %r{/sentry/(session_flusher|threaded_periodic_worker|\w+_buffer|metrics/\w+)\.rb:}

    library "sentry-ruby", version: "Sentry::VERSION", understands: "5.3"..."8"
    tracks "Net::HTTP"

    def before_fork = flush(PATIENCE_AT_FORK)

    # Sentry's own exit handler waits for one second, and in early versions drops the sessions.
    def before_exit = flush(PATIENCE_AT_EXIT)

    def work = ("events for Sentry" if sending?)

    def judge
      # Each is started again when there is something for it to send.
      mark(threads(PERIODIC_THREAD), :safe)
      return unless sending?

      mark_state("events on their way", :passing)
      mark(senders + connections, :passing)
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

    # An executor that came with a fork lists its parent's threads and jobs until its first use.
    def sending?
      executor = Sentry.background_worker&.instance_variable_get(:@executor)
      return false unless executor&.instance_variable_get(:@ruby_pid) == Process.pid && executor.running?

      executor.length > executor.instance_variable_get(:@ready).size
    end

    def senders
      Thread.list.select do |thread|
        thread.backtrace_locations&.any? { |frame| frame.path&.end_with?("/sentry/background_worker.rb") }
      end
    end

    def connections
      dsn = Sentry.configuration&.dsn or return []

      Adapters.instances("Net::HTTP").filter_map do |http|
        http.instance_variable_get(:@socket)&.io if http.address == dsn.host && http.port == dsn.port
      end
    end

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end
end
