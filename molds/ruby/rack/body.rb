# frozen_string_literal: true

module Refork
  # Writes each kind of Rack body to a started Response. Closing the body is the Exchange's job.
  module Body
    class << self
      def streaming?(body) = !body.respond_to?(:each) && body.respond_to?(:call)

      # With `done`, nothing is left to do afterwards, so a small response is a single message.
      def write_array(response, parts, done)
        return response.finish(parts.first, done) if parts.size == 1 && response.fits?(parts.first.bytesize)

        size = parts.sum(&:bytesize)
        return response.finish(parts.pack("a*" * parts.size), done) if response.fits?(size)

        response.declare_length(size)
        parts.each { |part| response.write(part) }
        response.finish("", done)
      end

      # The head goes first, or the monitor would take the body for empty and say so to a HEAD request.
      def skip(response)
        response.flush
        response.finish
      end

      # Yields if the body has to be closed before the response ends, because its `close` may write.
      def write(response, body, input, &)
        return if body.respond_to?(:to_path) && write_file(response, body.to_path)

        # A stream's first chunk may be long in coming.
        response.flush unless (length = response.header("content-length"))
        streaming?(body) ? write_streaming(response, body, input, &) : write_each(response, body, length, &)
      end

      private

      def write_each(response, body, length)
        sink = proc { |chunk| response.write(chunk) }
        body.each(&sink)
        yield if length ? response.sent < length.to_i : may_go_on?(response, body, sink)
        response.finish
      end

      # Any other response ends first, so that its client does not wait for a framework's clean-up.
      def may_go_on?(response, body, sink)
        response.sent.zero? || response.header("transfer-encoding") || Holders.kept_by?(body, sink)
      end

      def write_streaming(response, body, input, &)
        stream = Stream.new(response, input)
        body.call(stream)
        outlive_call(response, body, stream, &) unless stream.write_closed?
        raise Error, "the thread or task that wrote the response's stream has failed" if stream.failed?

        stream.revoke
        response.finish unless response.ended?
      ensure
        stream&.revoke
      end

      # A stream stays open if nothing was written to it, or while a thread or task holds it.
      def outlive_call(response, body, stream)
        holder = Holders.of(stream)
        silent = response.sent.zero?
        kept = Holders.kept_by?(body, stream)
        yield if holder || silent || kept
        silent = response.sent.zero? if kept
        while holder
          stream.await_close(holder)
          silent = response.sent.zero?
          holder = !stream.write_closed? && Holders.of(stream)
        end
        stream.await_close if silent
      end

      # False if the body has to be read with `each` after all.
      def write_file(response, path)
        file = open_file(path) or return false
        response.finish_with_file(file)
        true
      ensure
        file&.close
      end

      # Files under /proc have content but no size.
      def open_file(path)
        File.open(path, "rb") if path && File.file?(path) && File.size?(path)
      rescue SystemCallError
        nil
      end
    end
  end
end
