# frozen_string_literal: true

# What an app can tell refork about forking. The server defines these before it loads the app.
# Anywhere else (a console, a job, the tests) nothing will be forked, so they do nothing.
module Refork
  unless respond_to?(:prevent_fork)
    def self.prevent_fork = yield

    def self.no_longer_fork_safe!(_reason = nil) = nil
  end
end
