# frozen_string_literal: true

module Refork
  # Datadog starts again in a fork by itself. But an exit drops the traces that take over a second to send.
  class DatadogAdapter < Adapter
    WRITER = "Datadog::Tracing::Workers::AsyncTransport"
    # In seconds.
    PATIENCE = 5

    library "datadog", version: "Datadog::VERSION::STRING", understands: "2"..."3"
    tracks WRITER

    def before_exit = each(WRITER) { |writer| writer.instance_variable_set(:@shutdown_timeout, PATIENCE) }
  end
end
