# frozen_string_literal: true

module Refork
  # What belongs to one process and lies in plain memory, where the monitor cannot see it.
  # The files in state/ only gather evidence. The monitor pools it over the workers, and judges.
  module State
    class << self
      # Before the app loads.
      def watch(*app_files)
        Variables.note_start(app_files.compact.map { |path| File.expand_path(path) })
        [Asks, Callbacks, Paths].each(&:watch)
      end

      def booted(server)
        @app = server.app
        Callbacks.add_hooks(server.hooks)
        Buffers.note_boot(Variables.walk(@app, Callbacks.roots([])))
        Source.forget
        Timers.getitimer
      end

      def forget_parents = [Asks, Paths].each(&:forget_parents)

      # Its hooks have run.
      def start_worker
        Timers.note_start
        RubyThreads.others.each do |thread|
          next unless (place = Origins.place(thread)) && (id = RubyThreads.id_of(thread))

          Orders.report("holding", kind: "thread", id:, place:)
        end
      end

      # `requests` are running. `after` is that of a `sample`.
      def report(requests: 0, promoting: false, after: nil)
        threads = RubyThreads.others.select { |thread| Origins.of(thread)&.own? == false }
        found = Variables.walk(@app, Callbacks.roots(threads))
        facts = Buffers.facts(found, threads, requests) + Revivals.facts(found, threads, promoting:)
        facts += Timers.facts + Asks.recurring + Identities.of_variables(found)
        facts += Identities.of_places(found) + Paths.facts(found) if promoting
        facts.each { |fact| Orders.report("holding", **fact, after:) }
      ensure
        Source.forget
      end

      def consumers(threads) = Revivals.consumers(Variables.walk(@app, Callbacks.roots(threads)), threads)

      def report_or_log(**options) = Failure.contain("looking at the app's variables") { report(**options) }
    end
  end
end
