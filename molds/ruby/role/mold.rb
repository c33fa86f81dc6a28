# frozen_string_literal: true

module Refork
  # Serves nothing, and forks on order.
  class Mold < Role
    # Seconds that a fork waits for the app's `prevent_fork` blocks.
    GUARD_WAIT = 5

    def start
      Adapters.run(:in_new_mold)
      settle
      report_ready(service: service?)
    end

    # Generation 0 also tells what the boot left open or running.
    def start_lineage
      settle
      Connections.report
      Findings.report(audit: server.audit?)
      report_ready(service: service?)
    end

    def run
      until (order = Orders.receive).verb == "exit"
        case order.verb
        when "fork" then (child = spawn_child(order)) and return child
        when "changed" then report_changed(order.text("since").to_f)
        when "gone" then Adapters.run(:gone, order.number("pid"))
        end
      end
    end

    private

    def settle
      run_hook(:after_mold_fork)
      Adapters.run(:before_fork)
      Output.flush
      Orders.report("tidying")
      Heap.tidy
    end

    def report_changed(since)
      Orders.report("changed", path: server.sources.changed_since(since))
    end

    def service?
      %i[before_service_worker_ready before_service_worker_exit].any? { |name| server.hooks.include?(name) }
    end

    def spawn_child(order)
      Guard.take(GUARD_WAIT)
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
