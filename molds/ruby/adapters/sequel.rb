# frozen_string_literal: true

module Refork
  # Closes idle database connections. Each pool connects again at its next use.
  class SequelAdapter < Adapter
    include DatabaseJudging

    library "sequel", version: "Sequel::VERSION", understands: "4.35"..."6"
    tracks "Sequel::Database"

    # Its pools tell their users apart by thread, so fibers would share one connection and its transaction.
    def in_fiber_worker = ::Sequel.extension(:fiber_concurrency)

    def before_fork
      changed = changed_owners
      each(watched) do |database|
        database.disconnect unless changed.include?(database) || in_memory?(database)
      end
    end

    def judge = judge_sessions

    private

    def watched = "Sequel::Database"

    # Such a database is lost with its connection, and a copy of it is safe.
    def in_memory?(database)
      database.adapter_scheme == :sqlite && DatabaseSessions.in_memory?(database.opts[:database].to_s)
    end
  end
end
