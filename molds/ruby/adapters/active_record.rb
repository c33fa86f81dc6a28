# frozen_string_literal: true

module Refork
  # Closes idle database connections. Each pool connects again at its next use.
  class ActiveRecordAdapter < Adapter
    POOL = "ActiveRecord::ConnectionAdapters::ConnectionPool"
    ADVICE = "Active Record forgets an in-memory database in a fork. Keep it in a file."

    library "activerecord", version: "ActiveRecord::VERSION::STRING", understands: "5.2"..."9"
    tracks POOL

    # Unlike `disconnect!`, `flush!` neither waits for another thread's connection nor takes it away.
    def before_fork
      @in_memory = false
      each(POOL) do |pool|
        next if pool.discarded?
        next @in_memory = true if in_memory?(pool)

        pool.release_connection
        pool.flush!
      end
    end

    def judge
      # A fork's new pools start a reaper of their own.
      mark(threads("/active_record/connection_adapters/"), :safe)
      mark_state("an in-memory database", :unsafe, advice: ADVICE) if @in_memory && Origins.worker
    end

    private

    # Such a database is lost with its connection, which Active Record discards in a fork.
    def in_memory?(pool)
      pool.respond_to?(:db_config) && pool.db_config.database == ":memory:" && pool.connected?
    end
  end
end
