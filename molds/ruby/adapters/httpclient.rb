# frozen_string_literal: true

module Refork
  # Closes httpclient's idle sessions. One that is in use is not in its pool.
  class HttpclientAdapter < Adapter
    library "httpclient", version: "HTTPClient::VERSION", understands: "2.8"..."3"
    tracks "HTTPClient::SessionManager"

    def before_fork = each("HTTPClient::SessionManager", &:reset_all)
  end
end
