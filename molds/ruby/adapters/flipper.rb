# frozen_string_literal: true

module Refork
  # Flipper starts its poller and its timer again in a fork, which first reports the checks that it inherits.
  class FlipperAdapter < Adapter
    TELEMETRY = "Flipper::Cloud::Telemetry"

    library "flipper", version: "Flipper::VERSION", understands: "1.1"..."2"
    tracks TELEMETRY

    def after_load = ConcurrentTimer.excuses << ->(timer) { timer.source&.include?("/flipper/cloud/") }
    def in_new_mold = each(TELEMETRY) { |telemetry| telemetry.metric_storage.drain }
    def judge = mark(threads("/flipper/poller.rb:"), :safe)
  end
end
