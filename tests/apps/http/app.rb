# frozen_string_literal: true

require "digest"
require "json"
require "rack"

# Each path is a method. Tests and the app signal to each other through files in the server's directory.
class HttpApp
  BLOCK = 64 * 1024

  def self.call(env)
    File.write("calls", "#{env["REQUEST_URI"]}\n", mode: "ab")
    route = env["PATH_INFO"].delete_prefix("/")
    return new(env).public_send(route) if public_method_defined?(route, false)

    Rack::Lint.new(->(checked) { new(checked).describe }).call(env)
  end

  def initialize(env)
    @env = env
    @query = env["QUERY_STRING"].split("&").to_h { |pair| pair.split("=", 2).values_at(0, 1) }
  end

  def describe
    strings = @env.select { |name, _| name.match?(/\A[A-Z]/) }
    text(JSON.generate(strings.transform_values { |value| value.encode("UTF-8", "ISO-8859-1") }))
  end

  def echo = text(@env["rack.input"].read)

  def digest
    sum = Digest::MD5.new
    buffer = String.new
    sum << buffer while @env["rack.input"].read(BLOCK, buffer)
    text(sum.hexdigest)
  end

  def hold
    wait_for(@query["gate"])
    text("released")
  end

  # Block N is N as four bytes, repeated. The file `progress` grows by a byte for each.
  def blocks
    stream do |out|
      Integer(@query["count"]).times do |number|
        out << ([number].pack("N") * (BLOCK / 4))
        File.write("progress", ".", mode: "a")
      end
    end
  end

  def events
    stream do |out|
      out << "first\n"
      wait_for(@query["gate"])
      raise "the stream broke" if @query.key?("fail")

      out << "last\n"
    end
  end

  def endless
    stream { |out| loop { out << "tick\n".tap { sleep 0.02 } } }
  end

  def noise = stream { |out| loop { out << Random.bytes(BLOCK) } }

  def file
    path = File.expand_path(@query["name"])
    body = Enumerator.new { raise "the file was read by the worker" }
    body.define_singleton_method(:to_path) { path }
    [200, @query.slice("content-type"), body]
  end

  def hints
    @env["rack.early_hints"].call("link" => "</a.css>; rel=preload")
    text("page")
  end

  # The request's body, with the headers that the query names.
  def custom
    headers = @query.transform_values { |value| Rack::Utils.unescape(value) }
    status = Integer(headers.delete("status") || 200)
    [status, headers, [@env["rack.input"].read]]
  end

  def mismatch = [200, { "content-length" => @query["length"] }, %w[12345 67890].each]

  def hijacked
    socket = @env["rack.hijack"].call
    socket.write(@env["rack.input"].read)
    socket.close
    [200, {}, []]
  end

  # Echoes until the client stops sending, and then says goodbye.
  def tunnel
    wait_for(@query["gate"]) if @query["gate"]
    socket = @env["rack.hijack"].call
    socket.write("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n")
    Thread.new { relay(socket) }
    [200, {}, []]
  end

  private

  def text(body) = [200, { "content-type" => "text/plain" }, [body.b]]

  def stream(&)
    body = Rack::BodyProxy.new(Enumerator.new(&)) { File.write("closed", ".", mode: "a") }
    [200, @query.slice("content-type"), body]
  end

  def wait_for(gate)
    sleep 0.01 until File.exist?(gate)
  end

  def relay(socket)
    loop { socket.write(socket.readpartial(BLOCK)) }
  rescue EOFError
    socket.write("bye")
  ensure
    socket.close
  end
end
