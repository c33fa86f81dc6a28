# frozen_string_literal: true

module Refork
  # Tells whether a library is in use, where its objects have no lock that would say so.
  module Callers
    # Whether another thread is in a call to a file whose path includes the text or matches the Regexp.
    def self.inside?(pattern)
      # With a whole time slice ahead, this thread acts on the answer before another can make it wrong.
      Thread.pass
      (Thread.list - [Thread.current]).any? do |thread|
        thread.backtrace_locations&.any? { |frame| frame.path&.slice(pattern) }
      end
    end
  end
end
