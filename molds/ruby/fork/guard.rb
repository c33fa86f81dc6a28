# frozen_string_literal: true

module Refork
  # The lock behind `Refork.prevent_fork`: any number of the app's blocks share it, and a fork takes it alone.
  module Guard
    class << self
      def reset
        @lock = Mutex.new
        @changed = ConditionVariable.new
        @holders = {}.compare_by_identity
        @forker = nil
      end

      def share
        fiber = Fiber.current
        return yield if @holders.key?(fiber) || @forker == Thread.current

        begin
          @lock.synchronize do
            @changed.wait(@lock) while @forker&.alive?
            @holders[fiber] = true
          end
          yield
        ensure
          change { @holders.delete(fiber) }
        end
      end

      # New blocks wait from now on, so that a steady run of short ones cannot starve the fork.
      def take(seconds)
        deadline = Refork.now + seconds
        @lock.synchronize do
          @forker = Thread.current
          until @holders.empty?
            left = deadline - Refork.now
            raise Error, "a Refork.prevent_fork block ran for over #{seconds} s" unless left.positive?

            @changed.wait(@lock, left)
          end
        end
      end

      def release
        change { @forker = nil }
      end

      private

      def change
        @lock.synchronize do
          yield
          @changed.broadcast
        end
      end
    end

    reset
  end
end
