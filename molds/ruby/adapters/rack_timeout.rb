# frozen_string_literal: true

module Refork
  # rack-timeout starts its timer's thread again for the next request.
  class RackTimeoutAdapter < Adapter
    library "rack-timeout", version: "Rack::Timeout::Scheduler"

    def judge = mark(threads("/rack/timeout/support/scheduler.rb:"), :safe)
  end
end
