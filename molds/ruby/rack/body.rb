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
      # Returns the Stream of a body that has only `call`, since that may still be open.
      def write(response, body, input, &)
        return if body.respond_to?(:to_path) && write_file(response, body.to_path)

        # A stream's first chunk may be long in coming.
        response.flush unless (length = response.header("content-length"))
        return Stream.new(response, input).tap { |stream| stream.lend_to(body) } if streaming?(body)

        write_each(response, body, length, &)
        nil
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
        response.sent.zero? || response.header("transfer-encoding") || keeps?(body, sink)
      end

      # Whether the body, or one that it wraps, has the block in an instance variable.
      # rubocop:disable Style/CaseEquality -- a body may be a proxy, or have no methods at all
      def keeps?(body, block)
        body = body.instance_variable_get(:@body) while ::Rack::BodyProxy === body
        return false unless Kernel === body

        body.instance_variables.any? { |name| block.equal?(body.instance_variable_get(name)) }
      end
      # rubocop:enable Style/CaseEquality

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
