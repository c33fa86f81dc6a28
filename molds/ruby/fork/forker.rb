# frozen_string_literal: true

module Refork
  # Forks twice, so that the child is adopted by the monitor.
  module Forker
    # Cuts a process that the app forks off from the monitor.
    module AppForks
      def _fork
        super.tap { |pid| Forker.disown if pid.zero? }
      end
    end

    class << self
      def watch_app_forks
        Process.singleton_class.prepend(AppForks)
      end

      def disown
        return if @forking == Thread.current

        Orders.switch_to(Orders.io)
        Requests.switch_to(Requests.io)
        Signals.restore
      end

      # Obeys a `fork` order. Returns the Child in the child, and nil in the parent.
      def fork(server, order)
        parent = Process.pid
        Connections.remember_shared
        Signals.hold
        @forking = Thread.current
        middle = Process.fork or return fork_again(server, order)
        await(middle)
        answer(order) { Orders.report("forked") }
      rescue Exception => e
        Process.pid == parent ? refuse(order, e) : abandon(order, e)
      ensure
        @forking = nil
        Signals.release if Process.pid == parent
      end

      def refuse(order, error)
        answer(order) { Failure.report("refused", error) }
      end

      private

      def fork_again(server, order)
        middle = Process.pid
        exit!(0) if Process.fork
        Guard.reset
        Child.new(server, order, middle)
      end

      def await(middle)
        _, status = Process.wait2(middle)
        raise Error, "the process between two forks failed: #{status}" unless status.success?
      rescue Errno::ECHILD
        # The app reaps children by itself.
        nil
      end

      def answer(order)
        order.ios.each(&:close)
        yield
        nil
      end

      # The second fork or a library's fork callback has failed, in a process that must not carry on.
      def abandon(order, error)
        Orders.switch_to(order.ios.first)
        Failure.report("failed", error)
      ensure
        exit!(1)
      end
    end
  end
end
