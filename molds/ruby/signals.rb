# frozen_string_literal: true

module Refork
  # Turns the signals that ask a process to end into a `leave` report: the monitor says when to exit.
  module Signals
    ENDING = %w[TERM QUIT INT].freeze
    # Apps rarely use it, and a process with no handler ignores it.
    TIMEOUT = Signal.list.fetch("URG")

    class << self
      def install
        ENDING.each { |name| trap(name) { received(name) } }
      end

      # Keeps `leave` back across a fork, and in the child until it is ready on a channel of its own.
      def hold
        @pid = nil
        @leaving = false
      end

      def release
        @pid = Process.pid
        leave if @leaving
      end

      def leave
        # `exit` in a process that the app forked means what it says.
        exit if foreign?
        @leaving = true
        Orders.report("leave") if @pid
      end

      def restore
        [*ENDING, TIMEOUT].each { |name| trap(name, "DEFAULT") }
      end

      # Whether the app forked this process.
      def foreign? = !@pid.nil? && @pid != Process.pid

      private

      def received(name)
        return leave unless foreign?

        restore
        Process.kill(name, Process.pid)
      end
    end
  end
end
