# frozen_string_literal: true

module Refork
  # Closes the idle connections of Net::HTTP, through which most SDKs send. Each connects again by itself.
  class NetHttpAdapter < Adapter
    FRAME = %r{/net/(?:http|protocol)\.rb\z}
    # Seconds to wait for another thread's request.
    WAIT = 0.2

    library "net-http", version: "Net::HTTP::VERSION", understands: "0.1"..."2"
    tracks "Net::HTTP", "Net::HTTPResponse"

    def before_fork
      # A body may be read bit by bit, in a fiber that no backtrace shows.
      being_read = Adapters.instances("Net::HTTPResponse").map { |response| socket_of(response) }
      deadline = Refork.now + WAIT
      each("Net::HTTP") do |client|
        next if (socket = socket_of(client)).nil? || socket.closed? || being_read.include?(socket)

        closed = Net::BufferedIO.new(File.open(File::NULL) { |file| file })
        next unless Refork.wait_until(deadline - Refork.now) { !Callers.inside?(FRAME) }
        next unless socket_of(client).equal?(socket)

        # Closing lets other threads run, so the client must have let go by then.
        client.instance_variable_set(:@socket, closed)
        socket.close
      end
    end

    private

    def socket_of(holder) = holder.instance_variable_get(:@socket)
  end
end
