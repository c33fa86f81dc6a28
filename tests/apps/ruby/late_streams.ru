# frozen_string_literal: true

require "concurrent"
require "timeout"
require_relative "support"

Thread.report_on_exception = false
POOL = Concurrent::FixedThreadPool.new(1)
SUBSCRIBERS = Thread::Queue.new
Writer = Struct.new(:stream)

# Streaming bodies that return from `call` with their stream still open.
class Routes
  include Support

  # Writes `first` in `call`, and leaves the rest to someone else. The body is closed when `call` returns.
  def handed(_env, tag, way, first = "", ending = "close")
    body = ->(stream) { stream.write(first).then { send(:"by_#{way}", stream, tag, ending) } }
    text(Rack::BodyProxy.new(body) { note("returned", tag) })
  end

  def abandoned(_env, tag, company)
    text(lambda do |stream|
      stream.write("one")
      case company
      when "thread" then Thread.new { wait_for_gate(tag) }
      when "task" then Async { wait_for_gate(tag) }
      when "timeout" then Timeout.timeout(60) { stream.flush }
      end
    end)
  end

  private

  def by_thread(stream, tag, ending) = Thread.new { write_rest(stream, tag, ending) }
  def by_argument(*arguments) = Thread.new(arguments) { |given| write_rest(*given) }
  def by_yield(stream, tag, ending) = in_background { write_rest(stream, tag, ending) }
  def by_pool(*arguments) = Concurrent::Future.execute(executor: POOL) { write_rest(*arguments) }
  def by_task(stream, tag, ending) = Async { write_rest(stream, tag, ending) }

  def by_wrapper(stream, tag, ending)
    writer = Writer.new(stream)
    Thread.new { wait_for_gate(tag).then { write_rest(writer.stream, tag, ending) } }
  end

  def by_relay(stream, tag, ending)
    Thread.new { wait_for_gate(tag).then { Thread.new { sleep(0.1) && write_rest(stream, tag, ending) } } }
  end

  def by_constant(stream, tag, ending)
    SUBSCRIBERS << stream
    Thread.new { wait_for_gate(tag).then { write_rest(SUBSCRIBERS.pop, tag, ending) } }
  end

  def in_background = Thread.new { yield } # rubocop:disable Style/ExplicitBlockArgument

  def write_rest(stream, tag, ending)
    wait_for_gate(tag)
    stream.write(ending == "flood" ? "x" * 3_000_000 : "two")
    raise "planted failure" if ending.start_with?("raise")
  rescue IOError
    note("refused", tag)
  ensure
    stream.close unless %w[return raise].include?(ending)
  end
end

run Support.route(Routes.new)
