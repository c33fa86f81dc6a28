# frozen_string_literal: true

module Refork
  # What a Rack 3 streaming body is called with: it reads the request's body and writes the response's.
  # Other servers pass a socket, so it has more of IO's methods than Rack asks for, and any thread may write.
  class Stream
    def initialize(response, input)
      @response = response
      @input = input
      @lock = Mutex.new
    end

    # The stream stays open after `call`, until the app closes it or the client leaves.
    def lend_to(body)
      @caller = Fiber.current
      body.call(self)
      @caller = nil
      @lock.synchronize { finish } if @closed_in_rescue
    ensure
      revoke if @caller
    end

    %i[read read_nonblock readpartial sysread gets readline each_line getc getbyte eof?].each do |name|
      define_method(name) do |*arguments, **options, &block|
        raise IOError, "not opened for reading" unless @input

        @input.public_send(name, *arguments, **options, &block)
      end
    end

    def write(*chunks)
      texts = chunks.map(&:to_s)
      @lock.synchronize do
        raise IOError, "not opened for writing" if @write_closed

        texts.sum { |text| @response.write(text) }
      end
    end

    def syswrite(chunk) = write(chunk)
    def write_nonblock(chunk, **) = write(chunk)

    %i[puts print printf putc].each do |name|
      define_method(name) do |*arguments|
        text = StringIO.new("".b)
        text.public_send(name, *arguments).tap { write(text.string) }
      end
    end

    def <<(chunk)
      write(chunk)
      self
    end

    def flush
      @lock.synchronize { @response.flush }
      self
    end

    def binmode = self
    def sync = true
    def sync=(_); end

    def close_read
      @input = nil
    end

    def close_write
      @lock.synchronize do
        next if @write_closed

        @write_closed = true
        $! ? close_in_rescue : finish # rubocop:disable Style/SpecialGlobalVars
      end
      nil
    end

    def close
      close_read
      close_write
    end

    def closed? = @response.cancelled? || (@input.nil? && @write_closed == true)
    def inspect = "#<Refork::Stream>"

    private

    def finish
      @response.finish unless @response.ended?
      @response.settle
    end

    # A close on the way out of an exception, as in `ensure`, must not pass for the end of the body.
    def close_in_rescue
      # Of its own fiber's exception, `call` tells by raising or returning.
      return @closed_in_rescue = true if Fiber.current == @caller

      @response.cut_off("the thread or task that wrote the response's stream has failed")
      @response.settle
    end

    # Makes later writes fail, once the one in progress is through.
    def revoke
      close_read
      @lock.synchronize { @write_closed = true }
    end
  end
end
