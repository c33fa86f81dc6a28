# frozen_string_literal: true

require "digest/sha1"
require_relative "support"

# Echoes short text frames with its pid, over each of the three ways to take a connection.
class Routes
  include Support

  def full(env)
    io = env["rack.hijack"].call
    io.write("HTTP/1.1 101 Switching Protocols\r\n#{handshake(env).map { "#{_1.join(": ")}\r\n" }.join}\r\n")
    converse(io)
    [-1, {}, []]
  end

  def partial(env) = [101, { **handshake(env), "rack.hijack" => method(:converse) }, []]
  def streaming(env) = [101, handshake(env), method(:converse)]

  private

  def handshake(env)
    digest = Digest::SHA1.digest("#{env["HTTP_SEC_WEBSOCKET_KEY"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
    { "upgrade" => "websocket", "connection" => "Upgrade", "sec-websocket-accept" => [digest].pack("m0") }
  end

  def converse(io)
    Thread.new do
      # It serves this one connection, which no fork inherits either.
      Thread.current.thread_variable_set(:fork_safe, true)
      while (text = read_text(io))
        reply = "#{Process.pid} #{text}"
        io.write([0x81, reply.bytesize, reply].pack("CCa*"))
      end
      io.write("\x88\x00")
    ensure
      io.close
    end
  end

  def read_text(io)
    opcode, length, *mask = io.read(6)&.bytes
    io.read(length & 0x7f).bytes.zip(mask.cycle).map { |byte, key| byte ^ key }.pack("C*") if opcode == 0x81
  end
end

run Support.route(Routes.new)
