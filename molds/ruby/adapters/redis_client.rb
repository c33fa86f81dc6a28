# frozen_string_literal: true

module Refork
  # Closes redis-client's connections. Each is made again at its next use.
  class RedisClientAdapter < Adapter
    FRAME = %r{/redis(?:[_/]client)?\.rb\z}

    library "redis-client", version: "RedisClient::VERSION", understands: "0"..."2"
    tracks "RedisClient"

    def before_fork = each("RedisClient") { |client| client.close unless in_use? }

    private

    # A RedisClient has no lock, and would repeat a command whose connection was closed under it.
    def in_use?
      (Thread.list - [Thread.current]).any? do |thread|
        thread.backtrace_locations&.any? { |frame| FRAME.match?(frame.path) }
      end
    end
  end
end
