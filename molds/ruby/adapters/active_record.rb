# frozen_string_literal: true

module Refork
  # Closes idle database connections. Each pool connects again at its next use.
  class ActiveRecordAdapter < Adapter
    include DatabaseJudging

    POOL = "ActiveRecord::ConnectionAdapters::ConnectionPool"
    ADVICE = "Active Record forgets an in-memory database in a fork. Keep it in a file."

    library "activerecord", version: "ActiveRecord::VERSION::STRING", understands: "5.2"..."9"
    tracks POOL

    # Unlike `disconnect!`, `flush!` neither waits for another thread's connection nor takes it away.
    def before_fork
      @in_memory = false
      changed = changed_owners
      each(POOL) do |pool|
        next if pool.discarded?

        @in_memory |= (in_memory = in_memory?(pool))
        next rescue_from_ended_threads(pool) if in_memory || pool.connections.intersect?(changed)

        pool.release_connection
        pool.flush!
      end
    end

    def judge
      # A fork's new pools start a reaper of their own.
      mark(threads("/active_record/connection_adapters/"), :safe)
      mark_state("an in-memory database", :unsafe, advice: ADVICE) if @in_memory && Origins.worker
      judge_sessions
      each(POOL) { |pool| mark(sockets_of(pool), :passing) unless pool.discarded? }
    end

    private

    def watched = "ActiveRecord::ConnectionAdapters::AbstractAdapter"

    # Those that are still open were in use, as by a job, when the others were closed.
    def sockets_of(pool)
      drivers = pool.connections.map { |adapter| DatabaseSessions.driver_of(adapter) }
      drivers.select { |driver| driver.respond_to?(:socket_io) && !driver.finished? }.map(&:socket_io)
    end

    # Such a database is lost with its connection, which Active Record discards in a fork.
    def in_memory?(pool)
      drivers = pool.connections.map { |adapter| DatabaseSessions.driver_of(adapter) }
      databases = drivers.select { |driver| driver.respond_to?(:filename) }.reject(&:closed?)
      databases.any? { |database| !File.file?(database.filename.to_s) }
    end

    # A worker's threads end before a promotion, and the pool would reset what they had leased.
    def rescue_from_ended_threads(pool)
      pool.connections.select { |adapter| adapter.in_use? && !adapter.owner.alive? }.each do |adapter|
        adapter.steal!
        pool.checkin(adapter)
      end
    end
  end
end
