# frozen_string_literal: true

module Refork
  # Makes async and Rails safe for many requests on one thread.
  module FiberSupport
    # What the scheduler of async 1 lacks.
    module OldScheduler
      # The reactor makes its error with `new`, and would give it a message of its own.
      Expiry = Struct.new(:error_class, :message) do
        def new(_message) = error_class.new(message)
      end

      # Without it Timeout.timeout raises from another thread into the reactor itself, and ends it.
      def timeout_after(duration, error_class, message)
        @reactor.with_timeout(duration, Expiry.new(error_class, message)) { yield duration }
      end

      def kernel_sleep(duration = nil) = super
    end

    class << self
      # Once, after the app has loaded.
      def adapt
        refuse_old("Rails")
        refuse_old("ActiveRecord")
        ::Async::Scheduler.prepend(OldScheduler) unless ::Async::Scheduler.method_defined?(:timeout_after)
      end

      # In each fiber worker, since the app's other pools may use threads.
      def isolate
        Adapters.run(:in_fiber_worker)
        return unless defined?(::ActiveSupport::IsolatedExecutionState)

        ::ActiveSupport::IsolatedExecutionState.isolation_level = :fiber
      end

      private

      def refuse_old(name)
        version = Adapters.loaded("#{name}::VERSION")
        return if version.nil? || version::MAJOR >= 7

        raise Error, "`fibers` needs #{name} 7 or later: #{name} #{version::STRING} would share one " \
                     "database connection among requests. Use `threads` instead"
      end
    end
  end
end
