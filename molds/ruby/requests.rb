# frozen_string_literal: true

module Refork
  # This worker's request channel. A message is atomic, so threads and fibers reply with no lock.
  module Requests
    HEADER_SIZE = 24
    # Templates for `pack` and `unpack` by the number of strings, so that a message takes one call.
    REQUEST = Hash.new { |known, count| known[count] = "x4Vx16#{"Z*" * count}a*" }
    REPLY = Hash.new { |known, count| known[count] = "aCvVVVVV#{"Z*" * count}a*" }

    # The kernel may have no memory for a long message, and yet for its halves.
    LONG = 16_384
    # Seconds between tries when it has none for a short one.
    PAUSE = 0.01

    # A message that the channel does not take in one piece.
    class TooLong < Error; end

    # Reads into a buffer of its own, which is never shared and so never allocated again.
    class Reader
      def initialize
        @io = Requests.io
        @buffer = String.new(capacity: MAX_MESSAGE)
      end

      # The next request as [id, name, value, ..., body], or nil if there is none.
      def read
        return unless @io.read_nonblock(MAX_MESSAGE, @buffer, exception: false).equal?(@buffer)
        return read unless @buffer.start_with?("R")

        @buffer.unpack(REQUEST[@buffer.unpack1("x8V")])
      end
    end

    class << self
      attr_reader :io

      # Leaves the inherited channel, if any, for a forked child's own, if any.
      def switch_to(io)
        @io&.close
        @io = io
      end

      # Sends the header's fields, the strings and the body, and perhaps a descriptor.
      def reply(fields, descriptor = nil)
        message = fields.pack(REPLY[fields[4]])
        if descriptor
          @io.sendmsg(message, 0, nil, Socket::AncillaryData.unix_rights(descriptor))
        elsif @io.write_nonblock(message, exception: false) == :wait_writable
          # The monitor always reads, so even a reactor may block here.
          @io.send(message, 0)
        end
        # Frees it now, so that large responses bring on no collection.
        message.clear
      rescue Errno::EMSGSIZE
        raise TooLong, "a reply of #{message.bytesize} bytes does not fit the worker's socket buffer"
      rescue Errno::ENOBUFS, Errno::ENOMEM
        raise TooLong, "the kernel has no memory for a reply" if fields.last.bytesize > LONG

        sleep PAUSE
        retry
      end
    end
  end
end
