# frozen_string_literal: true

require_relative "support"

# A body that notes each `close`.
module Closing
  attr_accessor :tag

  def close = Support.note("closed", tag)
end

Enumerated = Struct.new(:chunks) do
  include Closing

  def each(&sink) = chunks.call(sink)
end

Streamed = Struct.new(:writer) do
  include Closing

  undef each

  def call(stream) = writer.call(stream)
end

Download = Struct.new(:to_path) do
  include Closing

  def each = yield("read with each")
end

# Writes its end from `close`, with the block or the stream that it was given.
class Farewell
  include Closing

  def initialize(first, last)
    @first = first
    @last = last
  end

  def close = @write.call(@last).then { super }

  class Enumerated < Farewell
    def each(&write) = (@write = write).call(@first)
  end

  class Streamed < Farewell
    def call(stream) = (@stream = stream).write(@first)
    def close = (@write = @stream.method(:write)).then { super }.then { @stream.close }
  end
end

# Every kind of Rack response. Most routes take a tag for the journal.
class Routes
  include Support

  def env(env, *)
    values = env.select { |_, value| value in String | true | false }
    json(env: values.transform_values { _1.is_a?(String) ? _1.unpack1("H*") : _1 })
  end

  def input(env)
    input = env["rack.input"]
    line = input.gets
    rest = input.read
    json(line:, rest: rest.bytesize, encoding: rest.encoding.name, after_the_end: input.read(1))
  end

  def twice(env)
    input = env["rack.input"]
    first = input.read
    input.rewind
    text([first, input.read])
  end

  def upload(env)
    input = env["rack.input"]
    by_path = IO.popen(["wc", "-c", input.path], &:read).to_i if input.respond_to?(:path)
    json(size: input.size, length: input.length, by_path:, copied: IO.copy_stream(input, File::NULL))
  end

  def status_header(_env) = text(["made"], "Status" => "201 Created", "status" => "201", "server" => "kept")
  def no_body(_env, status) = [status.to_i, {}, nil]
  def bare_hijack(_env) = text(nil, "rack.hijack" => ->(io) { io.write("raw").then { io.close } })

  def parts(_env, count, size) = text(Array.new(count.to_i) { |index| (index % 10).to_s * size.to_i })
  def encodings(_env) = text(["é", "\xFF".b], "x-utf8" => "é", "x-binary" => "\xFF".b, "x-empty" => "")
  def cookies(_env) = text([], "set-cookie" => Rack.release >= "3" ? %w[a=1 b=2] : "a=1\nb=2")
  def nul(_env) = text([], "x-nul" => "a\0x-forged\0b")
  def long_head(_env) = text([], "x-long" => "x" * 200_000)
  def nothing(_env) = nil
  def bad_status(_env) = [65_736, {}, []]
  def overflow(env) = overflow(env)

  def array(_env, tag) = text(tagged(tag, %w[one two].extend(Closing)))
  def enumerated(_env, tag) = text(enumerate(tag) { |sink| %w[one two].each(&sink) })
  def no_content(_env, tag) = [204, {}, enumerate(tag) { nil }]
  def file(_env, tag, name = "download") = text(tagged(tag, Download.new(File.expand_path(name))))

  def streamed(_env, tag)
    stream(tag) do |stream|
      stream << "one" << stream.read
      stream.close
    end
  end

  def printed(_env, tag)
    stream(tag) do |stream|
      stream.sync = true
      stream.binmode.print(stream.gets.chomp, "é", "\xFF".b)
      stream.puts
      stream.puts("a", ["b\n", 1])
      stream.printf("%03d", stream.syswrite("four") + stream.write_nonblock("!", exception: false))
      stream.putc(10)
      stream << stream.readpartial(100) << stream.eof?
      stream.close
    end
  end

  def farewell(_env, tag, way)
    headers = { "sized" => { "content-length" => "6" }, "chunked" => { "transfer-encoding" => "chunked" } }
    parts = way == "chunked" ? ["3\r\none\r\n", "3\r\ntwo\r\n0\r\n\r\n"] : %w[one two]
    parts = ["", "onetwo"] if way.end_with?("silent")
    body = tagged(tag, (way.start_with?("stream") ? Farewell::Streamed : Farewell::Enumerated).new(*parts))
    text(Rack::BodyProxy.new(body) { nil }, headers.fetch(way, {}))
  end

  def slow_close(_env, tag, way)
    body = way == "each" ? enumerate(tag) { _1.call("one") } : stream(tag) { (_1 << "one").close }.last
    text(Rack::BodyProxy.new(body) { wait_for_gate(tag).then { note("waited", tag) } })
  end

  def gated(_env, tag)
    text(enumerate(tag) do |sink|
      wait_for_gate("#{tag}-1")
      sink.call("one")
      wait_for_gate("#{tag}-2")
    end)
  end

  def endless(_env, tag) = text(enumerate(tag) { |sink| loop { sleep(0.01) && sink.call("tick") } })
  def broken(_env, tag) = text(enumerate(tag) { |sink| sink.call("one").then { raise "planted failure" } })

  def broken_stream(_env, tag)
    stream(tag) do |stream|
      stream.write("one")
      raise "planted failure"
    ensure
      stream.close
    end
  end

  def hijack(env, tag)
    io = env["rack.hijack"].call
    io.write("HTTP/1.1 200 OK\r\n\r\n#{io.read(5).upcase}")
    io.close
    text(enumerate(tag) { nil })
  end

  def partial_hijack(_env, tag)
    handler = ->(io) { io.write("raw").then { io.close } }
    text(enumerate(tag) { nil }, "rack.hijack" => handler)
  end

  def hints(env)
    env["rack.early_hints"].call("link" => "</a.css>; rel=preload")
    text(["hinted"])
  end

  def callbacks(env, tag, outcome)
    env["rack.after_reply"] << -> { note("after_reply", tag) }
    env["rack.response_finished"].push(
      ->(_, status, headers, error) { note("oldest", tag, [status, headers&.size, error&.message].to_json) },
      ->(*) { raise "planted callback failure" },
      ->(*) { wait_for_gate(tag).then { note("newest", tag) } }
    )
    outcome == "raise" ? raise("planted") : enumerated(env, tag)
  end

  private

  def tagged(tag, body) = body.tap { body.tag = tag }
  def enumerate(tag, &chunks) = tagged(tag, Enumerated.new(chunks))
  def stream(tag, &writer) = text(tagged(tag, Streamed.new(writer)))
end

app = Support.route(Routes.new)
map("/plain") { run app }
map("/") { run Rack::Lint.new(app) }
