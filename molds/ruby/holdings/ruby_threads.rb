# frozen_string_literal: true

module Refork
  # What is known of Ruby's threads without an adapter.
  module RubyThreads
    class << self
      def others = Thread.list - [Thread.current]

      # Up to Ruby 3.2, a thread has none until it has run.
      def id_of(thread)
        Refork.wait_until(0.1) { thread.native_thread_id&.nonzero? || !thread.alive? }
        thread.native_thread_id
      end

      # Those that neither a fork nor an exit need mind. `fork_safe` is how a library tells Puma the same.
      def harmless?(thread)
        thread.is_a?(Process::Waiter) || thread.thread_variable_get(:fork_safe) || Origins.of(thread)&.own? ||
          timeout?(thread)
      end

      # Those that an exit gives its grace.
      def unfinished
        threads = others.reject { |thread| harmless?(thread) }
        return threads if threads.empty?

        verdicts = Adapters.judge
        threads.reject { |thread| verdicts.safe?(thread) } - Adapters.run(:idle_threads).flatten
      end

      private

      # Timeout starts its thread again when it finds it dead.
      def timeout?(thread)
        file, = Adapters.loaded("Timeout")&.const_source_location(:Error)
        file && Origins.place(thread)&.start_with?("#{file}:")
      end
    end
  end
end
