# frozen_string_literal: true

require "json"
require "rack"
require "socket"
require "tempfile"
require_relative "state"

State.hook("boot")

# The conformance app in Ruby. See README.md.
class Conformance
  RELEASE = File.exist?("RELEASE") ? File.read("RELEASE") : ""
  HEADERS = {
    "/cookies" => { "set-cookie" => Rack.release >= "3" ? %w[a=1 b=2] : "a=1\nb=2" },
    "/chunked" => { "transfer-encoding" => "chunked" },
    "/bad-header" => { "x-bad" => "a\rx-forged: 1" }
  }.freeze

  # A body that notes when it is closed.
  class Stream
    def initialize(tag = nil, &chunks)
      @tag = tag
      @chunks = chunks
    end

    def each(&sink) = @chunks.call(sink)
    def close = @tag && State.note("closed", @tag)
  end

  Download = Struct.new(:to_path) do
    def each = yield File.binread(to_path)
  end

  def initialize
    @served = 0
    @kept = []
  end

  def call(env)
    path = env["PATH_INFO"]
    query = env["QUERY_STRING"].scan(/(\w+)=([^&]*)/).to_h
    State.note("ran", query["tag"]) if query["tag"]
    served = @served += 1
    body = simple(path, query, env) || stream(path, query) || [facts(served, act(path, query, env))]
    [query.fetch("code", 200).to_i, { "content-type" => "text/plain", **HEADERS.fetch(path, {}) }, body]
  end

  private

  def simple(path, query, env)
    case path
    when ->(_) { path.start_with?("/request") } then [describe(env)]
    when "/echo" then [env["rack.input"].read]
    when "/status", "/cookies", "/bad-header" then ["body"]
    when "/chunked" then ["4\r\nbody\r\n0\r\n\r\n"]
    when "/bytes" then ["".ljust(query["size"].to_i, "0123456789")]
    when "/file" then Download.new(State.path("download"))
    when "/raise" then raise "planted failure"
    end
  end

  def stream(path, query)
    tag = query["tag"]
    case path
    when "/ticks" then Stream.new(tag) { |sink| ticks(tag, sink) }
    when "/flood" then Stream.new(tag) { |sink| flood(tag, query["chunks"].to_i, sink) }
    when "/raise-midway"
      Stream.new do |sink|
        sink.call("first")
        raise "planted failure"
      end
    end
  end

  def ticks(gate, sink)
    until State.open?(gate)
      sink.call(".")
      sleep(State::POLL)
    end
    sink.call("end")
  end

  def flood(tag, chunks, sink)
    chunks.times do |number|
      State.note("chunk", tag)
      sink.call((number % 256).chr * 65_536)
    end
  end

  def act(path, query, env)
    case path
    when "/wait" then wait(query, env)
    when "/sleep" then sleep(query["seconds"].to_f)
    when "/spin" then spin(query["seconds"].to_f)
    when "/grow" then @kept << ("\1" * (query["mib"].to_i << 20))
    when "/connect" then @kept << TCPSocket.new("127.0.0.1", query["port"].to_i)
    when "/mark" then Refork.no_longer_fork_safe!("planted mark")
    when "/guard" then guard(query["tag"])
    when "/subprocess" then return spawn("sleep", "600")
    else hold(path, query)
    end
    nil
  end

  def hold(path, query)
    case path
    when "/open" then open_files
    when "/step" then step
    when "/directory" then directory.flock(query["lock"] ? File::LOCK_EX : File::LOCK_UN)
    when "/listen" then (@listener = UDPSocket.new).bind("127.0.0.1", query["port"].to_i)
    when "/report" then datagrams(query["port"]).write(".")
    when "/thread" then Thread.new { work_later(query["tag"]) }
    end
  end

  def directory = @directory ||= File.open(State.path("."))
  def datagrams(port) = @datagrams ||= UDPSocket.new.tap { |socket| socket.connect("127.0.0.1", port) }

  def open_files
    @letters = File.open(State.path("letters"))
    @scratch = Tempfile.new.tap(&:unlink)
    @scratch.syswrite("a")
  end

  def step
    @scratch.syswrite(@letters.sysread(1))
    State.note("stepped", @scratch.pread(99, 0))
  end

  def work_later(tag)
    State.wait_for_gate(tag)
    State.note("worked", tag)
  end

  def wait(query, env)
    env["refork.timeout"].extend_deadline(query["extend"].to_f) if query["extend"]
    State.wait_for_gate(query["tag"])
  end

  def spin(seconds)
    finish = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + seconds
    nil while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < finish
  end

  def guard(gate)
    held = false
    thread = Thread.new do
      Refork.prevent_fork do
        held = true
        State.wait_for_gate(gate)
      end
    end
    thread.name = "guardian"
    sleep(State::POLL) until held
  end

  def facts(served, child)
    JSON.generate(pid: Process.pid, **State.identity, release: RELEASE, served:, depth: caller.size,
                  random: rand(2**64), protocol: ENV.fetch("REFORK_PROTOCOL", nil), child:)
  end

  def describe(env)
    bytes = {
      path: "PATH_INFO", query: "QUERY_STRING", "x-test": "HTTP_X_TEST", cookie: "HTTP_COOKIE",
      "content-type": "CONTENT_TYPE", "content-length": "CONTENT_LENGTH",
      "transfer-encoding": "HTTP_TRANSFER_ENCODING"
    }
    JSON.generate(**bytes.transform_values { env[_1]&.unpack1("H*") },
                  method: env["REQUEST_METHOD"], version: env["SERVER_PROTOCOL"],
                  remote_addr: env["REMOTE_ADDR"], scheme: env["rack.url_scheme"],
                  queue_seconds: env["REFORK_QUEUE_TIME"].to_i / 1e6)
  end
end
