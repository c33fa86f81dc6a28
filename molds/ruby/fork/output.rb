# frozen_string_literal: true

module Refork
  # Bytes that are buffered at a fork would be written once by every descendant.
  module Output
    # Ruby flushes its standard streams at a fork by itself, and sockets and pipes start unbuffered.
    def self.flush(ios = Descriptors.ios)
      ios.grep(File).each do |file|
        file.flush unless file.sync
      rescue IOError, SystemCallError
        # Its owner will meet the same error.
        next
      end
    end
  end
end
