# frozen_string_literal: true

def note(hook, worker, **more)
  facts = { hook:, role: worker.role, nr: worker.nr, generation: worker.generation, pid: worker.pid }
  File.write("journal", "#{JSON.generate(**facts, **more)}\n", mode: "a")
end

%i[
  before_fork after_mold_fork after_worker_fork after_worker_ready before_worker_exit
  before_service_worker_ready before_service_worker_exit
].each do |hook|
  send(hook) { |_server, worker| note(hook, worker, requests: worker.requests_count) }
end

after_worker_ready ->(server) { server.logger.warn { "from a second hook" } }

after_request_complete do |_server, worker, env|
  note(:after_request_complete, worker, path: env["PATH_INFO"])
  exit if env["QUERY_STRING"] == "exit"
  raise "planted hook failure" if env["QUERY_STRING"] == "raise"
end

after_worker_timeout do |_server, worker, info|
  info.copy_thread_variables!
  # A signal handler could not do this.
  Mutex.new.synchronize do
    note(:after_worker_timeout, worker, path: info.rack_env["PATH_INFO"], tag: Thread.current[:tag],
                                        stack: info.thread.backtrace)
  end
end
