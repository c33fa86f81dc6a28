# frozen_string_literal: true

module Refork
  # What molds, workers and the service worker have in common. `start` runs once, and ends in `ready`.
  class Role
    attr_reader :server, :identity

    def initialize(server, identity)
      @server = server
      @identity = identity
    end

    private

    def run_hook(name) = server.hooks.run(name, server, identity)
    def run_exit_hook(name) = server.hooks.run_contained(name, server, identity)

    def report_holdings(ios)
      Connections.report
      Holdings.report(ios)
      Mutexes.report if server.audit?
    end

    def report_ready(**details)
      Orders.report("ready", protocol: Boot::PROTOCOL, runtime: "ruby #{RUBY_VERSION}", **details)
      Signals.release
    end
  end
end
