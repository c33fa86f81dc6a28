# frozen_string_literal: true

module Refork
  # Serves nothing, and forks on order.
  class Mold < Role
    # For the advice in findings.
    HOOK_SYNTAX = {
      before_fork: "before_fork { |server| ... }",
      after_mold_fork: "after_mold_fork { |server, worker| ... }",
      after_worker_fork: "after_worker_fork { |server, worker| ... }"
    }.freeze

    def initialize(server, identity, full: true)
      super(server, identity)
      @full = full
    end

    def start
      Adapters.run(:in_new_mold)
      inherited = Descriptors.links
      run_hook(:after_mold_fork)
      opened = (Descriptors.links.to_a - inherited.to_a).map(&:first)
      Separation.share(opened)
      let_go
      Separation.report
      Connections.report(Connections.list.select { |connection| opened.include?(connection.fd) })
      tidy
      report_ready(service: service?, heap: Heap.size)
    end

    # Generation 0 also tells what the boot left open or running.
    def start_lineage
      run_hook(:after_mold_fork)
      jobs = Programs.choose(server.hooks).join(",")
      State.booted(server)
      let_go
      tidy
      Separation.share(Descriptors.links.keys)
      report_holdings(Descriptors.ios)
      sharing = Heap.levers.sort.join(",")
      report_ready(service: service?, sharing:, jobs:, **HOOK_SYNTAX, **environment)
    end

    def run
      until (order = Orders.receive).verb == "exit"
        case order.verb
        when "fork" then (child = spawn_child(order)) and return child
        when "gone" then Adapters.run(:gone, order.number("pid"))
        end
      end
      Finishing.new(order).wait
      nil
    end

    private

    def let_go
      Adapters.run(:before_fork)
      Output.flush
    end

    def tidy
      Orders.report("tidying")
      Heap.tidy(full: @full)
    end

    def environment
      name = ::Rails.env if defined?(::Rails.application.config)
      name ||= defined?(::Sinatra::Base) ? ::Sinatra::Base.environment : ENV.fetch("RACK_ENV", nil)
      name ? { environment: name.to_s, development: name.to_s == "development" } : {}
    end

    def service?
      %i[before_service_worker_ready before_service_worker_exit].any? { |name| server.hooks.include?(name) }
    end

    def spawn_child(order)
      Guard.take(order.number("wait") / 1000.0)
      run_hook(:before_fork)
      Output.flush if server.hooks.include?(:before_fork)
    rescue Exception => e
      Forker.refuse(order, e)
    else
      Forker.fork(server, order)
    ensure
      Guard.release
    end
  end
end
