# frozen_string_literal: true

module Refork
  # Lets background work end before an exit: counted work within `finish`, and the rest within `grace`.
  class Finishing
    # Seconds between looks.
    PAUSE = 0.05

    def initialize(order)
      @order = order
    end

    # For a fiber worker's tasks, which the block counts.
    def wait_for_tasks
      wait_while { amount(yield, "async task") if within?("grace") }
    end

    def wait
      # The outer look walks the heap afresh, in case the work has made new objects that hold more.
      Adapters.with_one_walk { wait_while { work } } while Adapters.with_one_walk { work }
      return unless @started && (lost = Adapters.run(:work).compact).any?

      Orders.report("log", level: "warn", message: "exiting with unfinished work: #{lost.join(", ")}")
    end

    private

    def work
      counted = within?("finish") ? Adapters.run(:work).compact : []
      return counted.join(", ") if counted.any?

      threads = @order.number("grace").positive? ? RubyThreads.unfinished : []
      threads = threads.select { |thread| within?("finish") && fed?(thread, threads) } unless within?("grace")
      amount(threads.size, "thread")
    end

    # Whether it has work in hand, or in its queue.
    def fed?(thread, threads)
      queues = (@consumers ||= State.consumers(threads))[thread]
      queues && !(queues.all?(&:empty?) && Revivals.waiting?(thread))
    end

    def wait_while
      while (work = yield)
        Orders.report("finishing", work:) unless @started
        @started ||= Refork.now
        pause
      end
    end

    # A later `exit`, or the monitor's hanging up, sets new limits.
    def pause
      return unless Orders.io.wait_readable(PAUSE) && (order = Orders.poll)

      Orders.report("pong") if order.verb == "ping"
      return unless order.verb == "exit"

      @order = order
      @started = Refork.now
    end

    def within?(limit) = (@started ? Refork.now - @started : 0) * 1000 < @order.number(limit)
    def amount(count, noun) = ("#{count} #{noun}#{"s" if count > 1}" if count.positive?)
  end
end
