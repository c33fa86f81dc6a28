# frozen_string_literal: true

module Refork
  # Bugsnag starts its thread and its timer again in a fork, but keeps the worker's count of sessions.
  class BugsnagAdapter < Adapter
    TRACKER = "Bugsnag::SessionTracker"

    library "bugsnag", version: "Bugsnag::VERSION", understands: "6.20"..."7"
    tracks TRACKER

    def after_load = ConcurrentTimer.excuses << ->(timer) { timer.source&.include?("/bugsnag/") }
    def in_new_mold = each(TRACKER) { |tracker| tracker.session_counts.clear }

    # Its own exit handler waits for the reports, and leaves the last sessions unsent.
    def before_exit = each(TRACKER) { |tracker| tracker.send_sessions if tracker.session_counts.any? }

    def judge = mark(threads("/bugsnag/delivery/thread_queue.rb:"), :safe)
  end
end
