# frozen_string_literal: true

require "socket.so"

module Refork
  # A datagram socket, and how to make another like it.
  class DatagramSocket
    OPTIONS = {
      Socket::AF_UNIX => [%i[SOCKET RCVTIMEO], %i[SOCKET SNDTIMEO]],
      Socket::AF_INET => [%i[SOCKET RCVTIMEO], %i[SOCKET SNDTIMEO], %i[SOCKET BROADCAST],
                          %i[IP MULTICAST_TTL]],
      Socket::AF_INET6 => [%i[SOCKET RCVTIMEO], %i[SOCKET SNDTIMEO], %i[IPV6 V6ONLY], %i[IPV6 MULTICAST_HOPS]]
    }.freeze
    F_GETFL = 3
    F_SETFL = 4
    SO_PROTOCOL = 38

    # Nil for any other kind of socket.
    def self.at(number)
      socket = Descriptors.borrow_socket(number)
      new(socket) if socket.getsockopt(:SOCKET, :TYPE).int == Socket::SOCK_DGRAM
    end

    def initialize(socket)
      @socket = socket
      @local = socket.local_address
      @peer = socket.remote_address
    rescue Errno::ENOTCONN
      @peer = nil
    end

    def paired? = @local.unix? && @peer&.unix_path&.empty?

    def renew
      fresh = Socket.new(@local.afamily, :DGRAM, @socket.getsockopt(:SOCKET, SO_PROTOCOL).int)
      OPTIONS.fetch(@local.afamily).each { |option| fresh.setsockopt(@socket.getsockopt(*option)) }
      fresh.bind(Socket.sockaddr_in(0, @local.ip_address)) if @local.ip? && @local.ip_port.positive?
      fresh.connect(@peer) if @peer
      fresh.fcntl(F_SETFL, @socket.fcntl(F_GETFL))
      fresh
    rescue SystemCallError
      fresh&.close
      raise
    end
  end
end
