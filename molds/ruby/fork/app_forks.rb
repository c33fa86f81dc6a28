# frozen_string_literal: true

module Refork
  # Sees every fork, and cuts a process that the app forks off from the monitor.
  module AppForks
    def self.watch = Process.singleton_class.prepend(self)

    def self.disown
      Orders.switch_to(Orders.io)
      Requests.switch_to(Requests.io)
      Origins.worker&.disown
      Origins.forget
      Signals.restore
    end

    def _fork
      pid = NativeThreads.across_fork { super() }
      if Forker.forking?
        Forker.fork_again { NativeThreads.across_fork { super() } } if pid.zero?
      else
        pid.zero? ? AppForks.disown : Origins.capture&.then { |origin| Origins.note_child(pid, origin) }
      end
      pid
    end
  end
end
