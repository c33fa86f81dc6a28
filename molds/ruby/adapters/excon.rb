# frozen_string_literal: true

module Refork
  # Closes the idle sockets of persistent connections. Each is opened again at its next use.
  class ExconAdapter < Adapter
    library "excon", version: "Excon::VERSION", understands: "0.88"..."2"
    tracks "Excon::Connection", "Thread"

    def before_fork
      each("Excon::Connection") do |connection|
        sockets = connection.instance_variable_get(:@_excon_sockets) or next
        next close(sockets) unless connection.data[:thread_safe_sockets]

        # `reset` would reach only this thread's. From version 1 the map is weak, and cannot be listed.
        Adapters.instances("Thread").each { |thread| close(sockets[thread]) }
      end
    end

    private

    def close(sockets)
      sockets.shift.last.close until sockets.nil? || sockets.empty? || Callers.inside?("/excon/")
    end
  end
end
