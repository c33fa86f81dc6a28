# frozen_string_literal: true

workers Integer(ENV.fetch("BENCH_WORKERS"))
threads Integer(ENV.fetch("BENCH_THREADS")), Integer(ENV.fetch("BENCH_THREADS"))
preload_app!(!ENV.key?("BENCH_PHASED"))
silence_single_worker_warning

# The first is Puma 5's collection and compaction before a fork. Puma 6 has the second by default.
nakayoshi_fork if respond_to?(:nakayoshi_fork)
wait_for_less_busy_worker

before_fork do
  ActiveRecord::Base.connection_pool.disconnect! if defined?(ActiveRecord::Base)
end
