# frozen_string_literal: true

module Refork
  # A process from its fork until it takes up the role that it was forked for.
  class Child < Role
    def initialize(server, order, middle_pid)
      super(server, Identity.new(order.text("role"), order))
      @order = order
      @middle_pid = middle_pid
    end

    def run
      leave_parent
      Connections.report
      Orders.report("spawned", pid: Process.pid)
      start = await_start
      Connections.sever(start.text("sever").to_s.split(",").map(&:to_i))
      EarlyJit.stop if start.number("plain") == 1
      role = choose_role(start)
      role.start
      role
    rescue Exception => e
      Failure.report("failed", e)
      exit!(1)
    end

    private

    def leave_parent
      Orders.switch_to(@order.ios.first)
      Requests.switch_to(@order.ios[1])
      Hijack.close_inherited
      Origins.forget
      State.forget_parents
      Signals.install
      Process.setproctitle(@order.text("title").to_s)
      Generators.reseed
      sleep 0.0002 while Process.ppid == @middle_pid
    end

    # A child that is turned down runs no exit handler: all that it holds is still its parent's.
    def await_start
      until (order = Orders.receive).verb == "start"
        exit!(0) if order.verb == "exit"
      end
      order
    end

    def choose_role(start)
      return Mold.new(server, identity, full: start.number("full") == 1) if identity.mold?
      return Job.new(server, identity, @order.text("job")) if @order.text("job")
      return Service.new(server, identity) if identity.service?

      fibers = @order.number("fibers")
      threads = @order.number("threads")
      return FiberWorker.new(server, identity, fibers) if fibers.positive?

      threads > 1 ? ThreadWorker.new(server, identity, threads) : SingleWorker.new(server, identity, 1)
    end
  end
end
