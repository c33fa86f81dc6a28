# frozen_string_literal: true

module Refork
  # What a Rack 3 streaming body is called with: it reads the request's body and writes the response's.
  # Other servers pass a socket, so it has more of IO's methods than Rack asks for, and any thread may write.
  class Stream
    # Seconds between looks at an open stream's holder and client. A close is noticed at once.
    PAUSES = (0.005..0.5)

    def initialize(response, input)
      @response = response
      @input = input
      @caller = Fiber.current
      @lock = Mutex.new
      @closing = ConditionVariable.new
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

    # A close on the way out of an exception, as in `ensure`, must not pass for the end of the body.
    def close_write
      @lock.synchronize do
        next if @write_closed

        if $! # rubocop:disable Style/SpecialGlobalVars
          # Of its own fiber's exception, `call` tells by raising or returning.
          @failed = Fiber.current != @caller
        elsif !@response.ended?
          @response.finish
        end
        @write_closed = true
        @closing.signal
      end
      nil
    end

    def close
      close_read
      close_write
    end

    def closed? = @input.nil? && write_closed?
    def write_closed? = @write_closed == true
    def failed? = @failed
    def inspect = "#<Refork::Stream>"

    # Waits until the app closes the stream, or the thread or task that holds it ends.
    def await_close(holder = nil)
      pause = PAUSES.begin
      @lock.synchronize do
        while !@write_closed && (holder.nil? || holder.alive?)
          @closing.wait(@lock, pause)
          @response.check_client unless @write_closed
          pause = (pause * 2).clamp(PAUSES)
        end
        @write_closed = @failed = true if !@write_closed && holder && crashed?(holder)
      end
    end

    # Makes later writes fail, once the one in progress is through.
    def revoke
      close_read
      @lock.synchronize { @write_closed = true }
    end

    private

    def crashed?(holder) = holder.is_a?(Thread) ? holder.status.nil? : holder.failed?
  end
end
