# frozen_string_literal: true

module Refork
  # Turns the signals that ask a process to end into a `leave` report: the monitor says when to exit.
  module Signals
    ENDING = %w[TERM QUIT INT].freeze
    # These are for the monitor, but `pkill` and `systemctl kill` send them to every process.
    STEERING = %w[HUP USR1 USR2 TTIN TTOU].freeze
    # Apps rarely use it, and a process with no handler ignores it.
    TIMEOUT = Signal.list.fetch("URG")
    # Real-time signals, which have no name and no other use.
    STACKS = 41
    CUT = 43

    # Every request asks, and `Process.pid` is about to be watched.
    Process.singleton_class.alias_method(:refork_own_pid, :pid)

    class << self
      def install
        ENDING.each { |name| trap(name) { received(name) } }
      end

      # Once, before the app loads, so that its own handlers replace these. An ignored signal would
      # stay ignored in the app's subprocesses, and a handled one does not.
      def disregard_steering
        @steering = STEERING.to_h do |name|
          [name, proc { take_default_action(name) if @restored || foreign? }]
        end
        @steering.each do |name, own|
          previous = trap(name, own)
          trap(name, previous) if previous.respond_to?(:call)
        end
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
        return if @given_up

        @restored = true
        [*ENDING, TIMEOUT].each { |name| trap(name, "DEFAULT") }
      end

      # For a job, whose program has its own uses for them.
      def give_up
        restore
        @steering.each do |name, own|
          previous = trap(name, "DEFAULT")
          trap(name, previous) unless previous.equal?(own)
        end
        @given_up = true
      end

      # Whether the app forked this process.
      def foreign? = !@pid.nil? && @pid != Process.refork_own_pid

      private

      def received(name)
        return leave unless foreign?

        restore
        take_default_action(name)
      end

      def take_default_action(name)
        trap(name, "DEFAULT")
        Process.kill(name, Process.pid)
      end
    end

    disregard_steering
  end
end
