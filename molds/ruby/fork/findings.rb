# frozen_string_literal: true

module Refork
  # Reports what a fork of this process would lose: other threads, and the locks that they hold.
  module Findings
    # Where threads start that their library brings back after a fork, or works without.
    HARMLESS = Regexp.union(
      "/timeout.rb:", "/active_record/connection_adapters/",
      "/concurrent/executor/ruby_thread_pool_executor.rb:", "/concurrent/atomic/ruby_thread_local_var.rb:"
    )

    class << self
      def report(audit:)
        (Thread.list - [Thread.current]).each { |thread| report_thread(thread) }
        NativeThreads.names.each { |name| Orders.report("finding", kind: "thread", name: "#{name} (native)") }
        report_mutexes if audit
      end

      private

      # `fork_safe` is the thread variable by which Puma lets a library say the same.
      def report_thread(thread)
        return if thread.is_a?(Process::Waiter) || thread.thread_variable_get(:fork_safe) || !thread.alive?

        place = thread.to_s.sub("@#{thread.name}", "")[/\A\S+ (.+:\d+) /, 1]
        return if HARMLESS.match?(place)

        name = thread.name || File.basename(place || "unnamed")
        Orders.report("finding", kind: "thread", name:, place:)
      end

      # A Monitor is found by the Mutex inside it.
      def report_mutexes
        held = ObjectSpace.each_object(Mutex).select { |mutex| mutex.locked? && !mutex.owned? }
        return if held.empty?

        named = held_constants
        named.each { |name, place| Orders.report("finding", kind: "mutex", name:, place:) }
        Orders.report("finding", kind: "mutex", name: "a Mutex or Monitor") if held.size > named.size
      end

      # A lock does not know where it was made, but a constant does.
      def held_constants
        ObjectSpace.each_object(Module).to_a.flat_map do |scope|
          scope.constants(false).filter_map do |name|
            # Reading a deprecated constant warns.
            next if scope.autoload?(name) || !held?(Refork.quietly { scope.const_get(name, false) })

            place = scope.const_source_location(name, false)&.join(":")
            [scope == Object ? name : "#{scope}::#{name}", place]
          end
        rescue StandardError, LoadError
          []
        end
      end

      def held?(value)
        case value
        when Mutex then value.locked? && !value.owned?
        when ::Monitor then value.mon_locked? && !value.mon_owned?
        end
      end
    end
  end
end
