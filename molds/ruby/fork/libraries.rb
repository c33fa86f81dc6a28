# frozen_string_literal: true

module Refork
  # Closes the connections of well-known libraries before a fork, so that each reconnects at its next use.
  # One that another thread is using stays open, and `fork_safety.connections` decides.
  module Libraries
    REDIS_FRAME = %r{/redis(?:[_/]client)?\.rb\z}

    class << self
      def disconnect
        each_instance("ActiveRecord::ConnectionAdapters::ConnectionPool") { |pool| disconnect_pool(pool) }
        each_instance("Sequel::Database") { |database| database.disconnect unless in_memory?(database) }
        each_instance("Redis") { |redis| disconnect_redis(redis) }
        each_instance("RedisClient") { |client| client.close unless redis_in_use? }
      end

      # The constant of that name, if the app has loaded it. Looking triggers no autoload.
      def loaded(name)
        name.split("::").reduce(Object) do |scope, part|
          break unless scope.const_defined?(part, false) && !scope.autoload?(part)

          scope.const_get(part, false)
        end
      end

      private

      # Only the heap knows them all: every role, shard and pool, and clients kept in any variable.
      def each_instance(name)
        return unless (type = loaded(name)).is_a?(Class)

        ObjectSpace.each_object(type).to_a.each do |instance|
          yield instance
        rescue StandardError => e
          # It may be garbage that failed to initialize. If a connection is left, the monitor hears of it.
          Orders.report("log", level: "debug", message: "could not disconnect a #{name}: #{e.message}")
        end
      end

      # Unlike `disconnect!`, `flush!` neither waits for another thread's connection nor takes it away.
      def disconnect_pool(pool)
        return if pool.discarded?

        pool.release_connection
        pool.flush!
      end

      # Such a database is lost with its connection, and a copy of it is safe.
      def in_memory?(database)
        database.adapter_scheme == :sqlite && ["", ":memory:"].include?(database.opts[:database].to_s)
      end

      def disconnect_redis(redis)
        lock = redis.instance_variable_get(:@monitor) || redis
        return unless lock.mon_try_enter

        begin
          redis.close
        ensure
          lock.mon_exit
        end
      end

      # A RedisClient has no lock, and would repeat a command whose connection was closed under it.
      def redis_in_use?
        (Thread.list - [Thread.current]).any? do |thread|
          thread.backtrace_locations&.any? { |frame| REDIS_FRAME.match?(frame.path) }
        end
      end
    end
  end
end
