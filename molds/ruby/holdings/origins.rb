# frozen_string_literal: true

module Refork
  # Where the app's threads come from.
  module Origins
    def self.place(thread) = thread.to_s.sub("@#{thread.name}", "")[/\A\S+ (.+:\d+) /, 1]
  end
end
