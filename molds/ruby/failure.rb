# frozen_string_literal: true

module Refork
  # A problem that its message explains in full, so that it is reported with no backtrace.
  class Error < StandardError; end

  # Puts the app's exceptions and stacks into words for the monitor, without refork's own frames.
  module Failure
    OWN_FRAME = %r{\A(?:\(refork\)/|-e:)}
    MAX_CAUSES = 5
    # A stack overflow has ten thousand.
    MAX_FRAMES = 250

    class << self
      # Sends `failed` or `refused`.
      def report(verb, error)
        summary, details = describe(error)
        Orders.report(verb, error: summary, backtrace: details)
      end

      def log(error, during: nil, request: nil)
        summary, details = describe(error)
        summary = "#{during}: #{summary}" if during
        Orders.report("log", level: "error", message: summary, backtrace: details, request:)
      end

      # Runs app code whose failure must not stop what follows it. There `exit` asks for a replacement.
      def contain(during, request = nil)
        yield
      rescue SystemExit
        Signals.leave
      rescue Exception => e
        log(e, during:, request:)
      end

      def frames(backtrace)
        lines = Array(backtrace).map { |line| readable(line) }.grep_v(OWN_FRAME)
        lines[MAX_FRAMES..] = "... #{lines.size - MAX_FRAMES} more" if lines.size > MAX_FRAMES
        lines
      end

      private

      # One line, and all the rest.
      def describe(error)
        return [readable(error.message), nil] if error.is_a?(Error)

        summary, *details = explain(error)
        MAX_CAUSES.times do
          break unless (cause = error.cause)

          first, *rest = explain(cause)
          details.push("Caused by #{first}", *(rest - details))
          error = cause
        end
        [summary, details.join("\n")]
      end

      def explain(error)
        "#{error.class}: #{message_of(error)}".lines(chomp: true) + frames(error.backtrace)
      end

      def message_of(error)
        readable(error.message).strip
      rescue StandardError => e
        "(its message raised #{e.class})"
      end

      def readable(text) = text.to_s.dup.force_encoding(Encoding::UTF_8).scrub("?")
    end
  end
end
