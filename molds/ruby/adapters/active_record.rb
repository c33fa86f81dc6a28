# frozen_string_literal: true

module Refork
  # Closes idle database connections. Each pool connects again at its next use.
  class ActiveRecordAdapter < Adapter
    POOL = "ActiveRecord::ConnectionAdapters::ConnectionPool"

    library "activerecord", version: "ActiveRecord::VERSION::STRING", understands: "5.2"..."9"
    tracks POOL

    # Unlike `disconnect!`, `flush!` neither waits for another thread's connection nor takes it away.
    def before_fork
      each(POOL) do |pool|
        next if pool.discarded?

        pool.release_connection
        pool.flush!
      end
    end

    # A fork's new pools start a reaper of their own.
    def judge = mark(threads("/active_record/connection_adapters/"), :safe)
  end
end
