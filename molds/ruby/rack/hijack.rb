# frozen_string_literal: true

module Refork
  # Gives the app one end of a socket pair, whose other end the monitor relays to the client.
  module Hijack
    @sockets = ObjectSpace::WeakMap.new

    class << self
      def open(response, status, head)
        ours, monitors = UNIXSocket.pair
        @sockets[ours] = ours
        response.hijack(status, head, monitors)
        ours
      ensure
        monitors&.close
      end

      # In a forked child, whose copies would keep clients from seeing the worker's close.
      def close_inherited
        @sockets.each_key(&:close)
        @sockets = ObjectSpace::WeakMap.new
      end
    end
  end
end
