# frozen_string_literal: true

module Refork
  # The one top-level loop. A role's `run` returns nil when the process should exit, and in a forked
  # child it returns the child's role, so the stack is no deeper after any number of generations.
  #
  # These files are evaluated in order of their paths, before Bundler. None may load a gem meanwhile.
  module Main
    def self.run
      ENV.delete("REFORK_PROTOCOL")
      ARGV.clear
      $stdout.sync = true
      Orders.open
      NativeThreads.note_timer
      # Registered first, so it runs after the app's own handlers.
      at_exit do
        Connections.sever_shared
        # Ruby is about to visit every object.
        Orders.report("tidying")
      end
      role = Boot.new(Orders.receive_boot)
      role = role.run while role
    ensure
      Cleanup.begin_exit
    end
  end
end
