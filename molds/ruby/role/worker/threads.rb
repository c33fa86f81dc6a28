# frozen_string_literal: true

module Refork
  # Runs requests on a pool of threads, while the main thread follows orders. Free threads take turns
  # at waiting on the request channel, so a request is read only by the thread that will run it.
  class ThreadWorker < Worker
    STACK_PADDING = 4

    def disown = [@stop, @stopper].each { |io| io&.close }

    private

    def trap_stacks; end

    def serve
      @turn = Mutex.new
      @stop, @stopper = IO.pipe
      @stopping = false
      @threads = Array.new(@capacity) { |index| start_thread(index) }
      order = follow_orders
      @stopping = true
      # An extension's fork may hold the pipe open, so closing it is not enough.
      @stopper.write(".")
      @stopper.close
      # At an exit, a thread may be stuck in a request that the monitor has given up.
      join_threads unless order.verb == "exit"
      order
    end

    def join_threads
      @threads.each(&:join)
      @stop.close
    end

    def start_thread(index)
      Thread.new do
        Thread.current.name = "refork #{index}"
        work
      ensure
        # The app or a timeout hook may kill a thread.
        @threads[index] = start_thread(index) unless @stopping || Signals.foreign? || !Thread.main.alive?
      end
    end

    def work
      reader = Requests::Reader.new
      clock = CpuClock.new
      while (message = reader.read || @turn.synchronize { wait_for_request(reader) })
        handle_deeper_than_the_wait(message, clock, STACK_PADDING)
        message.clear
      end
    end

    # The collector takes stale words in an idle thread's stack for pointers. The last request's objects would
    # grow old by those, and bring on major collections. Each `catch` takes some hundred bytes of the stack.
    def handle_deeper_than_the_wait(message, clock, levels)
      return handle(message, clock) if levels.zero?

      catch(self) { handle_deeper_than_the_wait(message, clock, levels - 1) }
    end

    def wait_for_request(reader)
      until @stopping
        IO.select([Requests.io, @stop])
        message = reader.read
        return message if message
      end
    end
  end
end
