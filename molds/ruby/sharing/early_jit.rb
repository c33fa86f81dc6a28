# frozen_string_literal: true

module Refork
  # Has YJIT compile a method at its third call, so that the mold holds nearly all the code that its workers
  # would otherwise each compile. Whether YJIT is on at all stays the app's choice.
  module EarlyJit
    CALLS = 3
    # Most of what a boot runs, no request does.
    BOOT_CALLS = 5000
    # What YJIT starts with, and what it moves on to in a large app.
    DEFAULT_CALLS = 30
    LARGE_APP_CALLS = 120
    # Three quarters of YJIT's default limits: for code alone in Ruby 3.3, and with its records from 3.4 on.
    MAX_CODE = 36 << 20
    MAX_TOTAL = 96 << 20
    USERS_CHOICE = /--yjit-(call-threshold|cold-threshold|exec-mem-size|mem-size)/

    class << self
      # Before the app loads. An app that turns YJIT on by itself does so late in its boot.
      def start
        return false unless defined?(RubyVM::YJIT) && !tuned_by_user? && !other_jit?

        @variable = Native.variable("rb_yjit_call_threshold")
        !@variable.nil? && change(DEFAULT_CALLS, RubyVM::YJIT.enabled? ? BOOT_CALLS : CALLS)
      end

      # YJIT compiles a method only at the very call that equals the threshold. This resets all counts.
      def booted
        RubyVM::YJIT.code_gc if change(BOOT_CALLS, CALLS)
      end

      # In a worker that is unlikely to be promoted, and would compile only for itself. It cannot be undone.
      def stop = change(CALLS, DEFAULT_CALLS)

      # In each mold. Rare code must not use up the room that hot code may yet need.
      def review
        stats = RubyVM::YJIT.runtime_stats || {}
        code, records = stats.values_at(:code_region_size, :yjit_alloc_size).map(&:to_i)
        change(CALLS, LARGE_APP_CALLS) if code > MAX_CODE || code + records > MAX_TOTAL
      end

      private

      def change(from, to)
        return false unless @variable[0, 8].unpack1("Q") == from

        @variable[0, 8] = [to].pack("Q")
        true
      end

      def other_jit? = defined?(RubyVM::ZJIT) && RubyVM::ZJIT.enabled?
      def tuned_by_user? = OPTIONS.match?(USERS_CHOICE)
    end

    # Read before a title overwrites them.
    OPTIONS = "#{File.binread("/proc/self/cmdline")} #{ENV.fetch("RUBYOPT", "").b}".b.freeze
  end
end
