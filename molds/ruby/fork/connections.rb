# frozen_string_literal: true

module Refork
  # The process's connected stream sockets, whichever library or extension opened them.
  module Connections
    Connection = Struct.new(:fd, :inode, :peer)

    class << self
      def list = Descriptors.links.filter_map { |number, link| describe(number, link) if number > 2 }

      def report(connections = list)
        connections.each { |connection| Orders.report("connection", **connection.to_h) }
      end

      # Puts a dead socket over each descriptor. The peer is sent nothing, so other copies go on working.
      def sever(descriptors)
        descriptors.each do |descriptor|
          UNIXSocket.pair do |dead, other_end|
            other_end.close
            Descriptors.replace(descriptor, dead)
          rescue Errno::EBADF
            # Another thread has just closed it.
            next
          end
        end
      end

      # Before a fork, after which both sides hold these.
      def remember_shared
        @shared = list
      end

      # At exit, when finalizers would say goodbye on connections that other processes still use.
      def sever_shared
        return unless @shared&.any?

        # A collection would close the sockets that are garbage, and free their numbers for others.
        GC.disable
        sever((list & @shared).map(&:fd))
      end

      private

      def describe(descriptor, link)
        return unless link.start_with?("socket:")

        address = Descriptors.borrow_socket(descriptor).remote_address
        peer = name_of(address) if address.socktype == Socket::SOCK_STREAM
        Connection.new(descriptor, link[/\d+/], peer) if peer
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
