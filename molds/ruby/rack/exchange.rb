# frozen_string_literal: true

module Refork
  # One request, from its message until all that Rack promises after the response has run.
  # The app meets it as `rack.hijack` and `refork.timeout`.
  class Exchange
    attr_reader :id, :env, :thread, :fiber

    def initialize(worker, message, clock)
      @worker = worker
      @id = message.first
      @thread = Thread.current
      @fiber = Fiber.current
      @response = Response.new(worker, self, clock)
    end

    def run(message)
      @worker.identity.requests_count += 1
      @env = @worker.environment.build(message, self, @response)
      @finished = @env["rack.response_finished"]
      @after_reply = @env["rack.after_reply"]
      @env["rack.input"] = @input = open_input(message.last)
      respond
    rescue Exception => e
      fail_with(e)
    ensure
      finish unless @response.done?
      # A stream or a stale pointer may keep this object, and all of the request would grow old with it.
      @env = @headers = @body = @finished = @after_reply = @error = nil
    end

    # Takes over the connection.
    def call
      @env["rack.hijack_io"] = (@hijacked ||= Hijack.open(@response, 0, nil))
    end

    # Gives this request that many more seconds.
    def extend_deadline(seconds)
      raise ArgumentError, "a deadline can only move later, not by #{seconds.inspect} s" if seconds.negative?

      @response.extend_deadline(seconds)
      self
    end

    def inspect = "#<Refork::Exchange #{id}>"
    def backtrace = thread.backtrace

    def obey(order)
      case order.verb
      when "credit" then @response.credit(order.number("bytes"))
      when "body" then (@file = order.ios.first) or cancel
      else cancel
      end
      @wakeups.push(true) if @wakeups&.empty?
    end

    def cancel = @response.cancel

    # From a signal's handler, so that it raises wherever the app waits for its next chunk.
    def break_off
      return if @stream || @error || !@response.under_way?

      cancel
      raise ClientGone
    end

    # Ends a detached stream's request, for whichever thread is the first to find it over.
    def release
      return unless @worker.streams.delete(id)

      @file&.close
      @response.done
    end

    # Sleeps until the block is true, while another thread or fiber passes orders to `obey`.
    def sleep_until
      @wakeups ||= Thread::Queue.new
      @wakeups.pop until yield
    end

    private

    def open_input(bytes)
      length = @env["CONTENT_LENGTH"]
      return StringIO.new(bytes) if length.nil? || length.to_i == bytes.bytesize

      # A read into a reused buffer drops the descriptor of a spooled body, so ask for it.
      Orders.report("body", request: id)
      @worker.await(self) { @file || @response.cancelled? }
      raise ClientGone unless @file

      @file.extend(Upload).binmode.tap(&:rewind)
    end

    def respond
      head_only = @env["REQUEST_METHOD"] == "HEAD"
      @status, @headers, @body = result = @worker.server.app.call(@env)
      return if @hijacked
      raise Error, "the app returned a #{result.class}, not [status, headers, body]" unless @headers

      status = @status.to_i
      raise Error, "the app returned the status #{@status.inspect}" unless status >= 100 && status <= 999

      write(status, head_only)
    end

    def write(status, head_only)
      handler = nil
      head = Head.fields(@headers) { |value| handler = value }
      handler ||= @body if status == 101 && Body.streaming?(@body)
      return handler.call(@hijacked = Hijack.open(@response, status, head)) if handler

      @response.start(status, head)
      return Body.write_array(@response, @body, !work_left?) if @body.instance_of?(Array)
      return Body.skip(@response) if head_only || !@response.body_allowed?
      raise Error, "the app returned #{@body.inspect} as the body of a #{status} response" unless @body

      @stream = Body.write(@response, @body, @input) { close_body }
    end

    def close_body
      body = @body
      @body = nil
      Failure.contain("closing the body", id) { body.close } if body.respond_to?(:close)
    end

    def work_left?
      @file || @body.respond_to?(:close) || !@finished.empty? || !@after_reply.empty? ||
        @worker.server.hooks.include?(:after_request_complete)
    end

    def fail_with(error)
      raise error if Signals.foreign?

      @error = error
      Failure.log(error, request: id) unless for_lost_client?(error)
      Signals.leave if error.is_a?(SystemExit)
      @hijacked&.close
    end

    # A worker that exits stops the tasks of the responses that the monitor has cut off.
    def for_lost_client?(error)
      return true if error.is_a?(ClientGone)

      @response.cancelled? && defined?(::Async::Stop) && error.is_a?(::Async::Stop)
    end

    def finish
      return if Signals.foreign?

      @response.abort unless @stream || @response.ended?
      close_body
      run_callbacks if @env
      return detach unless @response.ended?

      @file&.close
      @response.done
    end

    # As after a hijack, the request is over for the app, and only its stream lives on.
    def detach
      @worker.streams[id] = self
      @response.detach
    end

    def run_callbacks
      @finished.reverse_each do |callback|
        Failure.contain("rack.response_finished", id) { callback.call(@env, @status, @headers, @error) }
      end
      @after_reply.each { |callback| Failure.contain("rack.after_reply", id) { callback.call } }
      server = @worker.server
      server.hooks.run_contained(:after_request_complete, server, @worker.identity, @env)
    end
  end
end
