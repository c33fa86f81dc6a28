# frozen_string_literal: true

module Refork
  # Runs each request in a task of the async gem's reactor, on the main thread.
  class FiberWorker < Worker
    def start
      FiberSupport.isolate
      super
    end

    private

    # A task that a request started does not know its request, unless there is only one.
    def current_exchange
      @exchanges[Thread.current[:refork_request]] || (super if @exchanges.size == 1)
    end

    def serve
      order = nil
      Async do |task|
        reactor = task.reactor
        own = @own = [task, task.async { |reader| read_requests(reader) }]
        order = follow_orders
        order = follow_orders until order.verb == "exit" || drain(reactor, own, order)
        finish_tasks(reactor, own, order) if order.verb == "exit"
      ensure
        (children(task) + children(reactor) - [task]).each(&:stop)
      end
      order || raise(Error, "the reactor ended by itself")
    end

    def read_requests(task)
      reader = Requests::Reader.new
      clock = CpuClock.new
      freed = Thread::Queue.new
      loop do
        freed.pop while @exchanges.size >= @capacity
        # Waiting first gives the other tasks their turn, however many requests there are.
        Requests.io.wait_readable
        message = reader.read or next
        task.async do
          handle(message, clock)
        ensure
          freed << true if freed.empty?
        end
      end
    end

    # Leaving the reactor would end the tasks that the app left running, such as websockets.
    def drain(reactor, own, order)
      deadline = Refork.now + (order.number("wait") / 1000.0)
      until (count = (running_tasks(reactor) - own).size).zero?
        next sleep(0.01) if Refork.now < deadline

        Orders.report("refused", error: "the app still has #{count} async task(s) running")
        return false
      end
      true
    end

    def describe
      if (running_tasks(@own.first.reactor) - @own).size > @exchanges.size
        Orders.report("holding", kind: "job", name: "an async task", verdict: (:passing if @exchanges.any?))
      end
      super
    end

    # A request that is still running is one that the monitor has given up.
    def finish_tasks(reactor, own, order)
      finishing(order).wait_for_tasks { (running_tasks(reactor) - own).size - @exchanges.size }
    end

    # A transient task has agreed to end with the reactor.
    def running_tasks(node)
      tasks = children(node).reject(&:transient?)
      tasks.select(&:running?) + tasks.flat_map { |task| running_tasks(task) }
    end

    def children(node) = node.children&.to_enum.to_a

    def handle(message, clock)
      Thread.current[:refork_request] = message.first
      super
    end

    def stack_of(exchange, _own) = exchange.fiber.backtrace
    def time_out(exchange) = super(exchange, exchange.fiber.backtrace)

    # The handler interrupts whichever fiber is blocking the loop.
    def trap_timeouts
      trap(Signals::TIMEOUT) { report_backtrace(@exchanges[Thread.current[:refork_request]], caller) }
      Signals::TIMEOUT
    end
  end
end
