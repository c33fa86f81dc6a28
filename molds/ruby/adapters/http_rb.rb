# frozen_string_literal: true

module Refork
  # Closes the idle connections of http.rb's persistent clients. Each connects again at its next use.
  class HttpRbAdapter < Adapter
    library "http", version: "HTTP::VERSION", understands: "4"..."7"
    tracks "HTTP::Client"

    def before_fork
      each("HTTP::Client") do |client|
        connection = client.instance_variable_get(:@connection)
        next if connection.nil? || Callers.inside?(%r{/http/(client|connection)\.rb\z})
        # Someone may still want to read that body.
        next if connection.instance_variable_get(:@pending_response)

        # Closing lets other threads run, so the client must have let go by then.
        client.instance_variable_set(:@connection, nil)
        connection.close
      end
    end
  end
end
