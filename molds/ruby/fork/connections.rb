# frozen_string_literal: true

module Refork
  # The process's connected stream sockets, whichever library or extension opened them.
  module Connections
    Connection = Struct.new(:fd, :inode, :peer)

    class << self
      def report
        list.each { |connection| Orders.report("connection", **connection.to_h) }
      end

      # Puts a dead socket over each descriptor. The peer is sent nothing, so other copies go on working.
      def sever(descriptors)
        descriptors.each do |descriptor|
          UNIXSocket.pair do |dead, other_end|
            other_end.close
            IO.for_fd(descriptor, autoclose: false).reopen(dead)
          end
        end
      end

      # Before a fork, after which both sides hold these.
      def remember_shared
        @shared = list
      end

      # At exit, when finalizers would say goodbye on connections that other processes still use.
      def sever_shared
        sever((list & @shared).map(&:fd)) if @shared&.any?
      end

      private

      def list
        Dir.children("/proc/self/fd").filter_map { |name| describe(name.to_i) if name.to_i > 2 }
      end

      def describe(descriptor)
        inode = File.readlink("/proc/self/fd/#{descriptor}")[/\Asocket:\[(\d+)\]\z/, 1] or return
        socket = Socket.for_fd(descriptor)
        socket.autoclose = false
        address = socket.remote_address
        peer = name_of(address) if address.socktype == Socket::SOCK_STREAM
        Connection.new(descriptor, inode, peer) if peer
      rescue SystemCallError, SocketError
        # It is not connected, or has just been closed.
        nil
      end

      def name_of(address)
        return address.inspect_sockaddr if address.ip?

        "unix:#{address.unix_path.tr("\0", "@")}" if address.unix? && !address.unix_path.empty?
      end
    end
  end
end
