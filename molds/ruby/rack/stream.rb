# frozen_string_literal: true

module Refork
  # What a Rack 3 streaming body is called with: it reads the request's body and writes the response's.
  class Stream
    def initialize(response, input)
      @response = response
      @input = input
    end

    def read(...)
      raise IOError, "not opened for reading" unless @input

      @input.read(...)
    end

    def write(*chunks)
      raise IOError, "not opened for writing" if @write_closed || @response.ended?

      chunks.sum { |chunk| @response.write(chunk.to_s) }
    end

    def <<(chunk)
      write(chunk)
      self
    end

    def flush
      @response.flush
      self
    end

    def close_read
      @input = nil
    end

    # A close on the way out of an exception, as in `ensure`, must not pass for the end of the body.
    def close_write
      @response.finish unless @response.ended? || $! # rubocop:disable Style/SpecialGlobalVars
      @write_closed = true
      nil
    end

    def close
      close_read
      close_write
    end

    def closed? = @input.nil? && @write_closed == true
  end
end
