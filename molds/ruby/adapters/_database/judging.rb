# frozen_string_literal: true

module Refork
  # For the adapter of a database library, whose `watched` names its class in DatabaseSessions::WATCHED.
  module DatabaseJudging
    def before_load = DatabaseSessions.watch
    def in_new_worker(_identity) = DatabaseSessions.forget_inherited

    # Other processes count on this one to go on holding it.
    def jobs = ("a lock in a database" if sessions.values.any? { |session| session.locks.any? })

    private

    def sessions = DatabaseSessions.changed(watched)
    def changed_owners = sessions.values.map(&:owner)

    def judge_sessions
      sessions.each do |connection, session|
        session.changes.each do |change|
          state = "a connection whose session has #{change.kind} #{change.name}"
          mark_state(state, :unsafe, advice: DatabaseSessions::ADVICE, **change.origin.to_h.except(:library))
        end
        # The worker is unfit anyway, and closing the connection would be the wrong advice.
        mark(connection.socket_io, :safe) if connection.respond_to?(:socket_io)
      end
    end
  end
end
