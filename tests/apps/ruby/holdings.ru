# frozen_string_literal: true

require "net/http"
require "socket"
require "tempfile"
require_relative "support"

BOOT_FILE = File.open("boot.log", "w").tap { |file| file.sync = true }
$reopened = File.open("data") if File.exist?("data")

# Things that a request makes and keeps.
class Routes
  include Support

  def helper(_env, word)
    $helper ||= IO.popen("cat", "r+") # the helper
    $helper.puts(word)
    json(echo: $helper.gets.chomp)
  end

  def pipe(_env)
    json(kept: ($pipe = IO.pipe).size) # the pipe
  end

  def child(_env)
    json(child: $child ||= spawn("sleep", "60")) # the child
  end

  def nested_thread(_env)
    Thread.new { Thread.start { sleep }.name = "grandchild" }.join # the thread
    json
  end

  def client(_env, port)
    http = Net::HTTP.start("127.0.0.1", port, nil) # the client
    # An idle client would be closed for the fork, so its socket is taken out.
    $client = http.remove_instance_variable(:@socket)
    json
  end

  def datagram_pair(_env)
    $pair = UNIXSocket.pair(:DGRAM) # the pair
    json
  end

  def garbage(_env, port)
    Thread.new { [IO.pipe, TCPSocket.new("127.0.0.1", port), Tempfile.new("upload", ".")] && nil }.join
    json
  end

  def job(_env, tag)
    child = fork do
      note("started", tag)
      wait_for_gate(tag)
      note("finished", tag)
    end
    json(child: Process.detach(child).pid)
  end

  def ractor(_env)
    ractor = Ractor.new { [Thread.new { Random.new.rand(1) }.value, IO.pipe.each(&:close).size] }
    json(made: ractor.respond_to?(:value) ? ractor.value : ractor.take)
  end

  def read(_env) = json(read: ($data ||= File.open("data")).sysread(1))
  def read_reopened(_env) = json(read: $reopened.sysread(1))
  def log(_env, word) = json(written: BOOT_FILE.write(word))

  def reopen(_env) = json(reopened: $reopened.reopen("data").path)

  def scratch(_env, word)
    $scratch ||= Tempfile.new("scratch").tap(&:unlink)
    $scratch.write(word)
    $scratch.rewind
    json(text: $scratch.read)
  end

  def datagram(_env, port)
    $datagram ||= UDPSocket.new.tap { |socket| socket.connect("127.0.0.1", port) }
    json(sent: $datagram.send("hello", 0), inode: $datagram.stat.ino)
  end

  def roll_dice(_env)
    $dice ||= { unseeded: Random.new, seeded: Random.new(7) }
    json(**$dice.transform_values { |random| random.rand(1 << 60) })
  end
end

run Support.route(Routes.new)
