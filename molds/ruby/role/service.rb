# frozen_string_literal: true

module Refork
  # Hosts the threads that the service hooks start. It serves nothing and never forks.
  class Service < Role
    def start
      Adapters.run(:in_new_worker, identity)
      run_hook(:before_service_worker_ready)
      report_ready
    end

    def run
      order = Orders.receive until order&.verb == "exit"
      run_exit_hook(:before_service_worker_exit)
      Finishing.new(order).wait
      Adapters.run(:before_exit)
      nil
    end
  end
end
