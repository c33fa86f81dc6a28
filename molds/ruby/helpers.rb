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

  # No other Ractor may touch the mold's state.
  def self.main_ractor? = Ractor.current == Ractor.main

  def self.now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

  # Polls until the block is true, which it returns, or the time is up.
  def self.wait_until(seconds)
    deadline = now + seconds
    sleep 0.002 until (done = yield) || now >= deadline
    done
  end
end
