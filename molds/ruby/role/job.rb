# frozen_string_literal: true

module Refork
  # Runs a job's command, as the interpreter would have. It reads no orders, and never forks a mold.
  class Job < Role
    def initialize(server, identity, name)
      super(server, identity)
      @program = Programs.fetch(name)
    end

    def start
      EarlyJit.stop if Heap.levers.include?("early_jit")
      Asks.stop
      Adapters.run(:in_new_worker, identity)
      Adapters.run(:in_job, @program)
      # It would compact the heap, and so copy all that the fork shares.
      Refork.quietly { Process.define_singleton_method(:warmup) { true } } if Process.respond_to?(:warmup)
      Signals.give_up
      Orders.report("ready", protocol: Boot::PROTOCOL, runtime: "ruby #{RUBY_VERSION}")
    end

    def run
      @program.run
      nil
    rescue StandardError, ScriptError => e
      Failure.report("failed", e)
      raise
    ensure
      Adapters.run(:before_exit) if Process.pid == identity.pid
    end
  end
end
