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

      def write(response, body, input)
        return if body.respond_to?(:to_path) && write_file(response, body.to_path)

        # A stream's first chunk may be long in coming.
        response.flush unless response.length_declared?
        return write_streaming(response, body, input) if streaming?(body)

        body.each { |chunk| response.write(chunk) }
        response.finish
      end

      private

      def write_streaming(response, body, input)
        stream = Stream.new(response, input)
        body.call(stream)
        stream.close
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
