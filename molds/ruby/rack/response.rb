# frozen_string_literal: true

module Refork
  # Raised by a write to a response that nobody will read.
  class ClientGone < IOError
    def initialize(message = "the client has gone") = super
  end

  # The replies to one request, with their flow control. The head waits to go with the first body bytes.
  class Response
    END_FLAG = 1
    DONE_FLAG = 2
    NO_STRINGS = [].freeze
    MAX_PAYLOAD = 163_840 - 24
    MAX_FIELD = 0xffff_ffff

    # Body bytes so far.
    attr_reader :sent

    def initialize(worker, exchange, clock)
      @worker = worker
      @exchange = exchange
      @clock = clock
      @started_at = Process.clock_gettime(Process::CLOCK_MONOTONIC, :microsecond)
      @gc_time = GC.total_time
      # Each has one writer, so the thread that reads orders needs no lock.
      @allowed = worker.server.window
      @sent = 0
      @flags = 0
      @head_size = 0
    end

    def ended? = @flags != 0
    def done? = @flags >= DONE_FLAG
    def cancelled? = @cancelled == true
    def under_way? = @status && !ended? && !@cancelled
    def inspect = "#<Refork::Response #{@exchange.id}>"

    def cancel
      @cancelled = true
      settle
    end

    def credit(bytes)
      @allowed += bytes
    end

    def early_hints(headers)
      return if @status || ended?

      fields = Head.fields(headers).drop(1)
      reply("I", 0, fields, measure(fields)) unless fields.empty?
      nil
    rescue Requests::TooLong
      # The response is as good without them.
      nil
    end

    def extend_deadline(seconds)
      milliseconds = (seconds.to_f * 1000).clamp(0, MAX_FIELD).ceil
      Requests.reply(["T", 0, 0, @exchange.id, 0, 0, milliseconds, 0, ""]) unless done?
    end

    def start(status, head)
      @head_size = measure(head)
      @status = status
      @head = @fields = head
    end

    def body_allowed? = @status >= 200 && @status != 204 && @status != 304
    def header(name) = Head.value(@fields, name)

    def declare_length(size)
      return if !body_allowed? || header("content-length") || header("transfer-encoding")

      start(@status, @head.push("content-length", size.to_s))
    end

    # Whether that many body bytes can go in the next message.
    def fits?(size) = size <= MAX_PAYLOAD - @head_size && size <= @allowed - @sent

    def flush
      send_body("", 0) if @head
    end

    def write(chunk)
      raise @cancelled ? ClientGone : IOError.new("the response has ended") if ended?

      size = chunk.bytesize
      offset = 0
      while offset < size
        length = [size - offset, await_room].min
        send_body(length == size ? chunk : chunk.byteslice(offset, length), 0)
        offset += length
      end
      # A stream may idle on empty chunks, which should end with the client too.
      await_room if size.zero?
      size
    end

    # Ends the response with bytes that fit.
    def finish(bytes = "", done = false) # rubocop:disable Style/OptionalBooleanParameter
      send_body(bytes, done ? END_FLAG | DONE_FLAG : END_FLAG)
    end

    def finish_with_file(file)
      size = file.size
      declare_length(size)
      flush
      range = ["0", size.to_s]
      reply("F", END_FLAG, range, measure(range), "", file)
    end

    def hijack(status, head, socket)
      raise IOError, "the response has already begun" if @status || ended?

      @status = status
      reply("J", END_FLAG, head || NO_STRINGS, head ? measure(head) : 0, "", socket)
    end

    def abort = reply("A", END_FLAG, NO_STRINGS, 0)
    def done = reply("B", DONE_FLAG, NO_STRINGS, 0)

    def cut_off(cause)
      Failure.log(Error.new(cause), request: @exchange.id) unless @cancelled
      abort
    end

    # Frees the request's thread, and leaves the response open. Whoever ends it then calls `settle`.
    def detach
      reply("D", 0, NO_STRINGS, 0)
      @detached = true
      settle
    end

    # Takes no lock, since it also runs on the thread that reads orders.
    def settle
      @exchange.release if @detached && (ended? || @cancelled)
    end

    private

    def await_room
      @worker.check_orders unless @head
      unless @sent < @allowed
        flush
        @worker.await(@exchange) { @cancelled || @sent < @allowed }
      end
      raise ClientGone if @cancelled

      [MAX_PAYLOAD - @head_size, @allowed - @sent].min
    end

    def send_body(bytes, flags)
      @head ? reply("H", flags, @head, @head_size, bytes) : reply("B", flags, NO_STRINGS, 0, bytes)
      @sent += bytes.bytesize
      @head = nil
      @head_size = 0
    rescue Requests::TooLong
      raise if bytes.bytesize < 2 && (bytes.empty? || !@head)

      send_halves(bytes, flags)
    end

    def send_halves(bytes, flags)
      declare_length(bytes.bytesize) if @head && flags != 0
      half = bytes.bytesize / 2
      send_body(bytes.byteslice(0, half), 0)
      send_body(bytes.byteslice(half..), flags)
    end

    def report_gc_time(wall)
      microseconds = ((GC.total_time - @gc_time) / 1000).clamp(0, wall)
      Requests.reply(["G", 0, 0, @exchange.id, 0, 0, microseconds, 0, ""])
    end

    def measure(strings)
      size = strings.size + strings.sum(&:bytesize)
      return size if size < MAX_PAYLOAD

      raise Error, "the response's headers take #{size} bytes, and the limit is #{MAX_PAYLOAD}"
    end

    def reply(kind, flags, strings, size, bytes = "", descriptor = nil) # rubocop:disable Metrics/ParameterLists
      cpu = wall = 0
      if flags >= DONE_FLAG ? !@detached : kind == "D"
        wall = [Process.clock_gettime(Process::CLOCK_MONOTONIC, :microsecond) - @started_at, MAX_FIELD].min
        cpu = [@clock.lap, wall].min
        report_gc_time(wall) unless GC.total_time == @gc_time
      end
      fields = [kind, flags, @status || 0, @exchange.id, strings.size, size, cpu, wall]
      Requests.reply(fields.concat(strings) << bytes, descriptor)
      @flags |= flags
    end
  end
end
