# frozen_string_literal: true

module Refork
  # What the three kinds of worker share. Each kind supplies `serve`, which runs requests until an order
  # needs the process to itself, and returns that order with no thread or reactor of ours left running.
  class Worker < Role
    attr_reader :environment
    # The exchanges whose streams have outlived their requests, by id.
    attr_reader :streams

    def initialize(server, identity, capacity)
      super(server, identity)
      @capacity = capacity
      @environment = Environment.new(concurrent: !is_a?(SingleWorker))
      @exchanges = {}
      @streams = {}
    end

    def start
      Adapters.run(:in_new_worker, identity)
      run_hook(:after_worker_fork)
      run_hook(:after_worker_ready)
      State.start_worker
      Origins.worker = self
      @live_memory = LiveMemory.new
      signals = { signal: trap_timeouts, stacks_signal: trap_stacks, cut_signal: trap_cut }
      paired_hooks = %i[before_fork after_worker_fork].all? { |name| server.hooks.include?(name) }
      hooks = { paired_hooks:, hookless: !server.hooks.include?(:before_fork) }
      report_ready(collects: true, separates: true, describes: true, samples: true, **hooks, **signals)
    end

    def run
      until (order = serve).verb == "exit"
        outcome = promote(order)
        return outcome if outcome.is_a?(Child)
        break order = outcome if outcome
      end
      run_exit_hook(:before_worker_exit)
      finishing(order).wait
      Adapters.run(:before_exit)
      nil
    end

    # Waits until the block is true, which orders about this exchange will bring about.
    def await(exchange, &) = exchange.sleep_until(&)

    # Lets a streaming response learn of a `cancel`, where nobody else is reading orders.
    def check_orders; end

    # The method and URI of the request that the caller is part of, as the monitor saw them.
    def current_request
      env = current_exchange&.env or return

      [env["rack.methodoverride.original_method"] || env["REQUEST_METHOD"], env["REQUEST_URI"]]
    end

    def current_request_id = current_exchange&.id

    # In a process that the app has forked.
    def disown; end

    private

    def current_exchange = @exchanges.values.find { |exchange| exchange.thread == Thread.current }
    def exchange_of(id) = @exchanges[id] || @streams[id]
    def finishing(order) = @finishing ||= Finishing.new(order)

    # The signals that the monitor should send, if this kind of worker wants them.
    def trap_timeouts; end
    def trap_cut; end

    # A signal, because the main thread may be running a request. The handler interrupts that one.
    def trap_stacks
      trap(Signals::STACKS) { report_stacks(caller) }
      Signals::STACKS
    end

    def report_stacks(own = nil)
      running = @exchanges.values
      running.each do |exchange|
        frames = Failure.frames(exchange.fiber == Fiber.current ? own : stack_of(exchange, own))
        Orders.report("stack", request: exchange.id, backtrace: frames.join("\n"))
      end
    end

    # The app may have gone on in a fiber of its own.
    def stack_of(exchange, own) = own || exchange.backtrace

    def handle(message, clock)
      exchange = Exchange.new(self, message, clock)
      @exchanges[exchange.id] = exchange
      exchange.run(message)
    ensure
      @exchanges.delete(exchange.id) if exchange
    end

    # Obeys orders until one ends `serve`.
    def follow_orders
      loop do
        order = Orders.receive
        return order unless obey(order)
      end
    end

    # False for an order that `serve` must return.
    def obey(order)
      case order.verb
      when "exit", "prepare" then return false
      when "collect" then collect(trim: order.number("trim") == 1)
      when "stacks" then report_stacks
      when "describe" then describe
      when "sample" then State.report_or_log(requests: @exchanges.size, after: order.text("after"))
      when "ping" then Orders.report("pong")
      when "fork" then Forker.refuse(order, Error.new("the worker is not prepared to fork"))
      when "timeout" then @exchanges[order.number("request")]&.then { |exchange| time_out(exchange) }
      when "credit", "cancel", "body" then exchange_of(order.number("request"))&.obey(order)
      end
      true
    end

    def describe
      Holdings.report_work
      State.report_or_log(requests: @exchanges.size)
      Orders.report("described")
    end

    def collect(trim:)
      clock = CpuClock.new
      Heap.collect_young(trim:)
      Orders.report("collected", kept: @live_memory.lap, cpu: clock.lap)
    end

    # The hook gets a thread, because a signal handler can take no lock and orders must still be read.
    def time_out(exchange, backtrace = exchange.backtrace)
      report_backtrace(exchange, backtrace)
      return unless server.hooks.include?(:after_worker_timeout)

      info = TimeoutInfo.new(exchange.thread, exchange.env)
      Thread.new { server.hooks.run_contained(:after_worker_timeout, server, identity, info) }
    end

    def report_backtrace(exchange, backtrace)
      Orders.report("backtrace", request: exchange&.id, backtrace: Failure.frames(backtrace).join("\n"))
    end

    # Returns the Child in the new mold. In the worker, it returns an `exit` order or nil.
    def promote(order)
      return unless prepare(order.number("wait") / 1000.0)

      loop do
        case (order = Orders.receive).verb
        when "fork" then return Forker.fork(server, order)
        when "resume" then return
        when "exit" then return order
        end
      end
    ensure
      Adapters.run(:after_fork_in_parent) if @adapted && identity.pid == Process.pid
      @adapted = false
      Guard.release
    end

    def prepare(wait)
      Guard.take(wait)
      Orders.report("guarded")
      run_hook(:before_fork)
      @adapted = true
      Adapters.run(:before_fork)
      # Garbage may hold descriptors and temporary files.
      GC.start(full_mark: false)
      ios = Descriptors.ios
      Output.flush(ios)
      report_holdings(ios)
      Separation.report
      State.report(promoting: true)
      Orders.report("prepared")
      true
    rescue Exception => e
      Failure.report("refused", e)
      false
    end
  end
end
