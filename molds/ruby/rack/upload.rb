# frozen_string_literal: true

module Refork
  # Extends the IO of a body that the monitor has spooled, with what apps expect of a Tempfile.
  module Upload
    def size = stat.size
    alias length size

    # The file has no name of its own. This one works in the app's subprocesses too.
    def path = "/proc/#{Process.pid}/fd/#{fileno}"
  end
end
