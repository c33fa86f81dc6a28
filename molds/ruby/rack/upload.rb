# frozen_string_literal: true

module Refork
  # `rack.input` for a body that the monitor has spooled. Apps expect what a Tempfile has.
  class Upload < File
    def self.take(io)
      io.autoclose = false
      for_fd(io.fileno, "rb").tap(&:rewind)
    end

    def length = size

    # The file has no name of its own. This one works in the app's subprocesses too.
    def path = "/proc/#{Process.pid}/fd/#{fileno}"
    alias to_path path
  end
end
