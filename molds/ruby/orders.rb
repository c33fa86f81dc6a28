# frozen_string_literal: true

# The extension alone: on some versions socket.rb activates a default gem, which must wait for Bundler.
require "socket.so"

module Refork
  MAX_MESSAGE = 163_840

  # One message from the monitor, with the descriptors that came along.
  Order = Struct.new(:verb, :fields, :ios) do
    def self.parse(message, ios)
      verb, *pairs = message.chop.split("\0", -1).each { |text| text.force_encoding(Encoding::UTF_8) }
      new(verb, pairs.each_slice(2).to_h, ios)
    end

    def text(key) = fields[key]
    def number(key) = fields[key].to_i
  end

  # This process's order channel. Reports take no lock, so any thread or signal handler may send one.
  module Orders
    # What end of file reads as: the monitor has given this process up.
    HANG_UP = Order.new("exit", {}.freeze, [].freeze).freeze
    # Leaves room in one message for the two long values that a report may have.
    MAX_VALUE = 60_000

    class << self
      attr_reader :io

      def open
        @io = Socket.for_fd(3)
        @io.close_on_exec = true
      end

      # Leaves the inherited channel for a forked child's own.
      def switch_to(io)
        @io.close
        @io = io
      end

      # The first order has no descriptors, so it can be read before socket.rb is loaded.
      def receive_boot
        Order.parse(@io.sysread(MAX_MESSAGE), [])
      end

      def receive
        @io.wait_readable until (order = read)
        order
      end

      # The next order, if one is waiting.
      def poll
        read if @io.wait_readable(0)
      end

      def report(verb, **fields)
        message = "#{verb}\0".b
        fields.each { |key, value| message << key.name << 0 << encode(value) << 0 if value }
        Reports.deliver(@io, message)
      rescue IOError, Errno::EPIPE, Errno::ECONNRESET
        # Either the monitor has hung up, which the next read shows, or the app forked this process.
        nil
      end

      private

      def read
        received = @io.recvmsg_nonblock(nil, 0, nil, scm_rights: true, exception: false)
        return if received == :wait_readable

        message, _sender, _flags, rights = received
        message.nil? || message.empty? ? HANG_UP : Order.parse(message, rights&.unix_rights || [])
      rescue Errno::ECONNRESET
        HANG_UP
      end

      def encode(value)
        return "1" if value == true

        value.to_s.b.tr("\0", " ").byteslice(0, MAX_VALUE).force_encoding(Encoding::UTF_8).scrub("?").b
      end
    end
  end
end
