# frozen_string_literal: true

module Refork
  # Closes each redis-rb client that no thread is using. It connects again at its next use.
  class RedisAdapter < Adapter
    include DatabaseJudging

    library "redis", version: "Redis::VERSION", understands: "3"..."7"
    tracks "Redis"

    def before_fork
      changed = changed_owners
      each("Redis") { |redis| disconnect(redis) unless changed.include?(redis) }
    end

    def judge = judge_sessions

    private

    def watched = "Redis"

    def disconnect(redis)
      lock = redis.instance_variable_get(:@monitor) || redis
      return unless lock.mon_try_enter

      begin
        # From version 5 a subscriber waits for messages without the lock.
        redis.close unless redis.instance_variable_get(:@subscription_client)
      ensure
        lock.mon_exit
      end
    end
  end
end
