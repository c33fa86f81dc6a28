# frozen_string_literal: true

module Refork
  # Sends batches before a fork can copy them or an exit lose them, and closes TCP connections.
  class StatsdAdapter < Adapter
    library "statsd-ruby", version: "Statsd::Batch"
    tracks "Statsd"

    def before_fork
      flush
      return unless reconnects?

      each("Statsd") do |client|
        socket = client.instance_variable_get(:@socket)
        socket.close if socket.is_a?(TCPSocket) && !in_use?
      end
    end

    def before_exit = flush

    private

    def flush = each("Statsd::Batch") { |batch| batch.flush unless in_use? }

    # From version 1.5, a client connects again when a write fails. No constant holds the version.
    def reconnects? = loaded("Statsd::MonotonicTime")

    def in_use? = Callers.inside?(%r{/statsd\.rb\z})
  end
end
