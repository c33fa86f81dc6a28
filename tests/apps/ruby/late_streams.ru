# frozen_string_literal: true

require_relative "support"

Thread.report_on_exception = false
SUBSCRIBERS = Hash.new { |lists, tag| lists[tag] = [] }
FLOOD = "x" * 3_000_000

# Streaming bodies that return from `call` with their stream still open.
class Routes
  include Support

  def subscribe(env, tag)
    env["rack.response_finished"] << ->(*) { note("finished", tag) }
    text(->(stream) { SUBSCRIBERS[tag] << (stream << "one") }, "content-type" => "text/event-stream")
  end

  def publish(_env, tag, what)
    SUBSCRIBERS[tag].each { |stream| stream.write(what == "flood" ? FLOOD : what) }
    text(["sent"])
  rescue IOError
    text(["refused, closed: #{SUBSCRIBERS[tag].all?(&:closed?)}"])
  end

  # The request waits for a thread, which needs more credit than a stream starts with.
  def publish_aside(...) = Thread.new { publish(...) }.value
  def dismiss(_env, tag) = text([SUBSCRIBERS.delete(tag).each(&:close).size.to_s])

  # Writes "one" in `call`, and leaves the rest to a thread or a task.
  def handed(_env, tag, way, ending)
    body = lambda do |stream|
      stream.write("one")
      rest = proc { write_rest(stream, tag, ending) }
      way == "task" ? Async(&rest) : Thread.new(&rest)
    end
    text(Rack::BodyProxy.new(body) { note("returned", tag) })
  end

  private

  def write_rest(stream, tag, ending)
    wait_for_gate(tag)
    stream.write({ "flood" => FLOOD, "echo" => stream.read }.fetch(ending, "two"))
    raise "planted failure" if ending == "raise"
  ensure
    stream.close
  end
end

run Support.route(Routes.new)
