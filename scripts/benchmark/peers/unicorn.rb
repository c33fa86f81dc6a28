# frozen_string_literal: true

worker_processes Integer(ENV.fetch("BENCH_WORKERS"))
preload_app true

before_fork do |_server, _worker|
  ActiveRecord::Base.connection_pool.disconnect! if defined?(ActiveRecord::Base)
end
