# frozen_string_literal: true

# Each path plants one fault, lazily, as real apps do. Other paths are clean.

require "socket"

kept = {}

holder = lambda do |mutex|
  held = Queue.new
  Thread.new { mutex.synchronize { held.push(true) && sleep } }
  held.pop && mutex
end

echo = lambda do
  jobs = Queue.new
  Thread.new { loop { jobs.pop.close } }
  jobs
end

greeter = lambda do |socket|
  socket.write("\x81\x02hi".b) if (kept[:greeter] ||= Process.pid) == Process.pid
  socket.read(1)
  socket.close
end

run(lambda do |env|
  if env["HTTP_ORIGIN"] == "http://shop.example"
    next [101, { "upgrade" => "websocket", "connection" => "Upgrade", "rack.hijack" => greeter }, []]
  end

  case env["PATH_INFO"]
  when "/connection" then kept[:connection] ||= TCPSocket.new("127.0.0.1", ENV.fetch("PEER_PORT"))
  when "/thread" then kept[:thread] ||= Thread.new { sleep }.tap { |thread| thread.name = "flusher" }
  when "/lock" then kept[:lock] ||= File.open("app.lock", "w").tap { |file| file.flock(File::LOCK_EX) }
  when "/mutex" then kept[:mutex] ||= holder.call(Mutex.new)
  when "/cache" then kept[:cache] ||= "x" * (32 << 20)
  when "/fails" then raise "made in another process" if (kept[:owner] ||= Process.pid) != Process.pid
  when "/raises" then raise KeyError, "no such price"
  when "/caught" then next warn("ERROR the framework caught: no such page") || [500, {}, []]
  when "/hangs" then IO.pipe { |answer, job| (kept[:jobs] ||= echo.call).push(job) && answer.read }
  when "/wait" then sleep Float(env["QUERY_STRING"])
  end
  [200, { "content-type" => "text/plain" }, ["ok"]]
end)
