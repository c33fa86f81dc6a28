# frozen_string_literal: true

module Refork
  # The kernel's timers, which no fork inherits. Only an extension can set one.
  module Timers
    INTERVAL_TIMERS = %w[ITIMER_REAL ITIMER_VIRTUAL ITIMER_PROF].freeze
    # Of a `struct itimerval`.
    UNSET = ("\0" * 32).b.freeze

    class << self
      def note_start = @at_start = armed
      def facts = (armed - @at_start).map { |name| { kind: "timer", id: name } }

      # In a mold, so that its workers share it.
      def getitimer = @getitimer ||= Native.function("getitimer", :int, :int, :voidp)

      private

      def armed
        INTERVAL_TIMERS.select.with_index { |_, which| set?(which) } + posix_timers
      end

      def set?(which)
        value = String.new(UNSET, capacity: 2 * UNSET.size)
        getitimer&.call(which, value)
        value != UNSET
      end

      # Up to 3.2, Ruby has one of its own.
      def posix_timers
        timers = File.read("/proc/self/timers").scan(/^ID: (\d+)\nsignal: (\d+)/)
        timers.filter_map { |id, signal| "POSIX #{id}" unless signal.to_i == Signal.list["VTALRM"] }
      rescue SystemCallError
        []
      end
    end
  end
end
