# frozen_string_literal: true

module Refork
  # Forks twice, so that the child is adopted by the monitor.
  module Forker
    class << self
      # Whether this thread's fork is the mold's own.
      def forking? = @forking == Thread.current

      # Obeys a `fork` order. Returns the Child in the child, and nil in the parent.
      def fork(server, order)
        parent = Process.pid
        Connections.remember_shared
        Signals.hold
        Paths.share
        Cleanup.note_fork
        @forking = Thread.current
        @order = order
        @middle = nil
        middle = Process.fork or return child(server, order)
        await(middle)
        answer(order) { Orders.report("forked") }
      rescue Exception => e
        Process.pid == parent ? refuse(order, e) : abandon(order, e)
      ensure
        @forking = nil
        # Again, for what other threads have made meanwhile.
        Cleanup.note_fork(child: Process.pid != parent)
        Signals.release if Process.pid == parent
      end

      # Between the two forks, of which the block makes the second. Libraries' callbacks surround both, since
      # one that ran here could start a thread, and leave the child half of its work.
      def fork_again
        return if @middle

        @middle = Process.pid
        Separation.apply(@order.text("separate")) do |error|
          # The app can do without a new mold, but not without workers.
          raise error if @order.text("role") == "mold"

          Orders.report("log", level: "warn", message: error.message)
        end
        exit!(0) unless yield.zero?
      end

      def refuse(order, error)
        answer(order) { Failure.report("refused", error) }
      end

      private

      def child(server, order)
        Guard.reset
        Child.new(server, order, @middle)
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
