# frozen_string_literal: true

module Refork
  # Runs one request at a time on the main thread, and starts no thread.
  class SingleWorker < Worker
    # Requests in a row after which a worker that never idles looks for orders anyway.
    BURST = 64

    def await(_exchange)
      take(Orders.receive) until yield
    end

    def check_orders
      while !@last_order && (order = Orders.poll)
        take(order)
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
        next unless @last_order.nil? && IO.select(channels).first.include?(Orders.io)

        check_orders
        @clock.lap
      end
      @last_order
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
      @exchanges.each_value(&:cancel) if order.verb == "exit"
    end

    def trap_timeouts
      trap(Signals::TIMEOUT) { @exchanges.values.first&.then { |exchange| time_out(exchange, caller) } }
      Signals::TIMEOUT
    end
  end
end
