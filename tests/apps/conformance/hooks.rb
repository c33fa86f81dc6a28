# frozen_string_literal: true

# The conformance app's hooks in Ruby. See README.md.

require_relative "state"

before_fork { |_server| State.hook("before_fork") }
after_mold_fork { |_server, mold| State.hook("after_mold_fork", mold) }
after_worker_fork { |_server, worker| State.hook("after_worker_fork", worker) }
after_worker_ready { |_server, worker| State.hook("after_worker_ready", worker) }
after_worker_timeout { |_server, worker, _info| State.hook("after_worker_timeout", worker) }
before_worker_exit { |_server, worker| State.hook("before_worker_exit", worker) }

after_request_complete do |_server, worker, env|
  tag = env["QUERY_STRING"][/\btag=([^&]*)/, 1]
  State.hook("after_request_complete", worker, tag) if tag
end

if ENV.key?("SERVICE")
  before_service_worker_ready { |_server, service| State.hook("before_service_worker_ready", service) }
  before_service_worker_exit { |_server, service| State.hook("before_service_worker_exit", service) }
end
