# frozen_string_literal: true

module Refork
  # What boot produced, and every later process inherits. Hooks get it as `server`.
  class Server
    attr_reader :app, :hooks, :window, :logger

    def initialize(app:, hooks:, window:, audit:)
      @app = app
      @hooks = hooks
      @window = window
      @audit = audit
      @logger = Logger.new
    end

    def audit? = @audit
    def inspect = "#<Refork::Server>"
  end
end
