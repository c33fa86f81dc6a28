# frozen_string_literal: true

module Refork
  # Runs one request at a time on the main thread, and starts no thread.
  class SingleWorker < Worker
    # Requests in a row after which a worker that never idles looks for orders anyway.
    BURST = 64

    # Seconds after which a writer looks whether another thread has read its order.
    PAUSE = 0.01

    def initialize(...)
      super
      # The app's threads may write to streams, and must read orders while the main thread runs a request.
      @reading = Mutex.new
    end

    def await(_exchange)
      until yield
        @last_order || @reading.locked? ? sleep(PAUSE) : Orders.io.wait_readable(PAUSE)
        check_orders
      end
    end

    def check_orders
      return unless @reading.try_lock

      begin
        take_orders
      ensure
        @reading.unlock
      end
    end

    private

    def serve
      @last_order = nil
      @clock = CpuClock.new
      reader = Requests::Reader.new
      channels = [Orders.io, Requests.io]
      until @last_order
        next check_orders if run_burst(reader)

        @reading.synchronize { idle(channels) }
      end
      @last_order
    end

    def idle(channels)
      return unless @last_order.nil? && IO.select(channels).first.include?(Orders.io)

      take_orders
      @clock.lap
    end

    def take_orders
      while !@last_order && (order = Orders.poll)
        take(order)
      end
    end

    # Whether more requests may be waiting.
    def run_burst(reader)
      count = 0
      while count < BURST
        return false if @last_order || !(message = reader.read)

        handle(message, @clock)
        count += 1
      end
      true
    end

    def take(order)
      return if obey(order)

      @last_order = order
      (@exchanges.values + @streams.values).each(&:cancel) if order.verb == "exit"
    end

    def trap_timeouts
      trap(Signals::TIMEOUT) { @exchanges.values.first&.then { |exchange| time_out(exchange, caller) } }
      Signals::TIMEOUT
    end

    # An exception in the middle of reading orders could lose one, and `cancel` is among them anyway.
    def trap_cut
      trap(Signals::CUT) { @exchanges.values.first&.break_off unless @reading.owned? }
      Signals::CUT
    end
  end
end
