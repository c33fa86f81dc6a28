# frozen_string_literal: true

worker_processes Integer(ENV.fetch("BENCH_WORKERS"))
preload_app true

if ENV.key?("BENCH_PID_FILE")
  pid ENV.fetch("BENCH_PID_FILE")
  program, *arguments = ENV.fetch("BENCH_COMMAND").split
  Unicorn::HttpServer::START_CTX.update(0 => program, argv: arguments)
end

before_fork do |server, worker|
  ActiveRecord::Base.connection_pool.disconnect! if defined?(ActiveRecord::Base)
  # After USR2, each new worker takes the place of an old one.
  if File.exist?(old_master = "#{server.pid}.oldbin")
    Process.kill(worker.nr + 1 < server.worker_processes ? :TTOU : :QUIT, File.read(old_master).to_i)
  end
end
