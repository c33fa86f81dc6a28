# frozen_string_literal: true

module Refork
  # The worker keeps its websockets, its threads and its subscriber. The new mold forgets them all, so each
  # new worker starts its own at its first use.
  class ActionCableAdapter < Adapter
    SERVER = "ActionCable::Server::Base"
    STARTED_ON_USE = %i[
      @pubsub @event_loop @worker_pool @executor @heartbeat_timer @remote_connections @connections
      @connections_map
    ].freeze
    EVENT_LOOP = %r{/action_cable/\w+/stream_event_loop\.rb:}
    # Seconds to wait for Solid Cable to end a poll.
    WAIT = 1

    library "actioncable", version: "ActionCable::VERSION::STRING", understands: "6"..."9"
    tracks SERVER, "PG::Connection"

    def after_load
      Selectors.watch
      ConcurrentTimer.excuses << ->(timer) { timer.source&.include?("/action_cable/") }
    end

    # Solid Cable polls the database. Between polls its connection is idle, and Active Record closes it.
    def before_fork
      return unless Origins.worker

      @paused = listeners("SolidCable").select { |listener| part(listener, :@critical)&.try_acquire(1, WAIT) }
    end

    def after_fork_in_parent
      @paused&.each { |listener| part(listener, :@critical).release }
      @paused = nil
    end

    def in_new_mold
      @paused = nil
      each(SERVER) do |server|
        part(server, :@event_loop, :@nio)&.close
        (server.instance_variables & STARTED_ON_USE).each { |name| server.instance_variable_set(name, nil) }
        forget_identifier(server.config.cable)
      end
    end

    def judge
      mark(threads(EVENT_LOOP), :safe)
      each(SERVER) { |server| mark(Selectors.descriptors(part(server, :@event_loop, :@nio)), :safe) }
      subscribers = listeners("Redis", "PostgreSQL").filter_map { |listener| part(listener, :@thread) }
      mark([subscribers, opened_by(subscribers), postgres_subscriptions], :safe)
      # Only a fork needs it paused.
      pollers = @paused || listeners("SolidCable")
      mark(pollers.map { |listener| part(listener, :@thread) }, :safe)
    end

    def forgotten_lockers = Adapters.instances(SERVER).filter_map { part(_1, :@event_loop, :@nio) }

    private

    def part(object, *names) = names.reduce(object) { |whole, name| whole&.instance_variable_get(name) }

    def listeners(*kinds)
      types = kinds.filter_map { |kind| loaded("ActionCable::SubscriptionAdapter::#{kind}") }
      return [] if types.empty?

      adapters = Adapters.instances(SERVER).map { |server| part(server, :@pubsub) }
      adapters.select { |adapter| types.any? { |type| adapter.is_a?(type) } }
              .filter_map { |adapter| part(adapter, :@listener) }
    end

    # The listener takes a connection out of Active Record's pool, and names it.
    def postgres_subscriptions
      names = listeners("PostgreSQL").map { |listener| part(listener, :@adapter).identifier }
      return [] if names.empty?

      Adapters.instances("PG::Connection").reject(&:finished?)
              .select { |connection| names.include?(connection.parameter_status("application_name")) }
              .map(&:socket_io)
    end

    def forget_identifier(config)
      config.delete(:id) if config&.[](:id).to_s.match?(/\AActionCable-PID-\d+\z/)
    end
  end
end
