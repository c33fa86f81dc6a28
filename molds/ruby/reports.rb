# frozen_string_literal: true

module Refork
  # Gets a report through an order channel that is short of room.
  module Reports
    def self.deliver(io, message)
      io.send(message, 0)
    rescue Errno::ENOBUFS, Errno::ENOMEM
      sleep Requests::PAUSE
      retry
    rescue Errno::EMSGSIZE
      fields = message.split("\0", -1)
      longest = fields.max_by(&:bytesize)
      longest.replace(longest.byteslice(0, longest.bytesize / 2).force_encoding(Encoding::UTF_8).scrub("").b)
      message = fields.join("\0")
      retry
    end
  end
end
