# frozen_string_literal: true

# Requests with known amounts of computing and waiting.

require "net/http"

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def compute(seconds)
  finish = cpu_time + seconds
  1000.times { |number| number * number } while cpu_time < finish
end

def compute_and_wait
  compute(0.06)
  sleep(0.03)
end

app = lambda do |env|
  case env["PATH_INFO"]
  when "/mixed" then 3.times { compute_and_wait }
  when "/quick" then compute(0.005)
  when "/page" then compute(0.02)
  when "/slow" then sleep(1)
  when "/report" then sleep(2)
  when "/query" then sleep(env["QUERY_STRING"].to_f / 1000)
  when "/upstream" then Net::HTTP.start("127.0.0.1", env["QUERY_STRING"].to_i, nil) { _1.get("/").value }
  end
  [200, { "content-type" => "text/plain", "content-length" => "2" }, ["ok"]]
end

run app
