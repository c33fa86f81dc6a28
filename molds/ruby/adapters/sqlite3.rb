# frozen_string_literal: true

module Refork
  # A database in WAL mode stays locked and mapped while it is open. If each process opens it anew,
  # a new mold closes its copy. Left open, it would make SQLite believe that forks hold the parent's locks.
  class Sqlite3Adapter < Adapter
    DATABASE = "SQLite3::Database"
    ADVICE = "Open it with `readonly: true`, or open it anew when `Process.pid` changes."

    library "sqlite3", version: "SQLite3::VERSION", understands: "1.4"..."3"
    tracks DATABASE

    def after_load = Wrapper.around(::SQLite3::Database, %i[initialize], "Origins.used")

    # The worker still has its lock, so closing neither checkpoints nor removes the log.
    def in_new_mold = reopened.each_value { |databases| databases.each(&:close) }

    def judge
      reopened.each_key { |path| mark([path, "#{path}-wal", "#{path}-shm"], :safe) }
      return unless loaded("SQLite3::ForkSafety")

      open_databases.reject { |database| database.readonly? || reopened?(database) }.each do |database|
        next unless (origin = Origins.of(database))&.serving?

        state = "a writable database, which the gem closes in a fork"
        mark_state(state, :unsafe, advice: ADVICE, **origin.to_h.except(:library))
      end
    end

    private

    def open_databases = Adapters.instances(DATABASE).reject(&:closed?)

    # By path, where that holds for every connection to it.
    def reopened
      open = open_databases.group_by { |database| database.filename.to_s }
      open.select { |path, all| File.exist?("#{path}-shm") && all.all? { |database| reopened?(database) } }
    end

    def reopened?(database)
      origin = Origins.of(database)
      origin&.serving? && !database.transaction_active? &&
        Asks.checks_before(origin).any? { |check| check.subject == Asks::PID }
    end
  end
end
