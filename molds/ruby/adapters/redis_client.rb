# frozen_string_literal: true

module Refork
  # Closes redis-client's connections. Each is made again at its next use.
  class RedisClientAdapter < Adapter
    FRAME = %r{/redis_client\.rb\z}

    library "redis-client", version: "RedisClient::VERSION", understands: "0"..."2"
    tracks "RedisClient"

    def before_fork
      selected = DatabaseSessions.changed("Redis").keys.map(&:_client)
      each("RedisClient") { |client| client.close unless selected.include?(client) || in_use? }
    end

    private

    # A RedisClient has no lock, and would repeat a command whose connection was closed under it.
    # A subscriber has taken its connection away from its client.
    def in_use?
      RubyThreads.others.any? do |thread|
        frames = thread.backtrace_locations.to_a.select { |frame| FRAME.match?(frame.path) }
        frames.any? && frames.last.base_label != "next_event"
      end
    end
  end
end
