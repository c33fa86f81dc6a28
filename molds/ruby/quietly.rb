# frozen_string_literal: true

# Helpers that several parts of the mold share.
module Refork
  # Runs the block with Ruby's warnings off, since the app's owner could do nothing about them.
  def self.quietly
    verbose = $VERBOSE
    $VERBOSE = nil
    yield
  ensure
    $VERBOSE = verbose
  end
end
