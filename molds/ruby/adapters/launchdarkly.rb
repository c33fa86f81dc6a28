# frozen_string_literal: true

module Refork
  # A LaunchDarkly client gets no new flags in a fork, and sends no events, until it has been started again.
  class LaunchDarklyAdapter < Adapter
    CLIENT = "LaunchDarkly::LDClient"
    THREADS = %r{\ALD/|/ldclient-rb/|/ld-eventsource/}
    # Seconds that an exit waits for the last events.
    PATIENCE = 3

    library "launchdarkly-server-sdk", version: "LaunchDarkly::VERSION", understands: "8.10"..."9"
    tracks CLIENT

    # A hook of the app's may do the same, which would leave two streams open.
    def self.restart_once(client, *)
      yield unless client.instance_variable_get(:@refork_restarted)
      client.instance_variable_set(:@refork_restarted, true)
    end

    def after_load
      Wrapper.around(loaded(CLIENT), %i[postfork], "LaunchDarklyAdapter.restart_once")
      ConcurrentTimer.renewed << "/ldclient-rb/"
    end

    # A worker need not walk the heap for these.
    def before_fork
      @clients = Adapters.instances(CLIENT)
      @clients.each(&:flush) unless Origins.worker
    end

    # Closing a client waits for the thread that sends its events.
    def in_new_mold
      each(CLIENT) do |it|
        it.instance_variable_set(:@event_processor, ::LaunchDarkly::NullEventProcessor.new)
      end
    end

    # It has its mold's flags meanwhile.
    def in_new_worker(_identity)
      @clients&.each do |client|
        client.instance_variable_set(:@refork_restarted, false)
        client.postfork(0)
      end
    end

    def before_exit
      each(CLIENT) { |it| Thread.new { it.instance_variable_get(:@event_processor).stop }.join(PATIENCE) }
    end

    def judge
      mark(own = threads(THREADS) - threads(ConcurrentRubyAdapter::THREADS), :safe)
      mark(opened_by(own), :safe)
    end
  end
end
