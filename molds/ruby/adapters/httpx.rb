# frozen_string_literal: true

module Refork
  # Closes the idle connections of persistent sessions. One that is in use is not in its session's pool.
  class HttpxAdapter < Adapter
    library "httpx", version: "HTTPX::VERSION", understands: "1.4"..."2"
    tracks "HTTPX::Session"

    # The `persistent` plugin's own `close` would take other threads' connections too.
    def before_fork
      close = HTTPX::Session.instance_method(:close)
      each("HTTPX::Session") { |session| close.bind_call(session) }
    end
  end
end
