# frozen_string_literal: true

require "logger"
require "active_job"
require "concurrent"
require_relative "support"

ActiveJob::Base.logger = Logger.new(nil)
ActiveJob::Base.queue_adapter = :async

# Notes that it has run, once its gate is open.
class Chore < ActiveJob::Base
  def perform(tag) = Support.wait_for_gate(tag).then { Support.note("ran", tag) }
end

# Work for concurrent-ruby's threads.
class Routes
  include Support

  def job(_env, tag, delay = nil)
    (delay ? Chore.set(wait: delay.to_f) : Chore).perform_later(tag)
    json
  end

  def future(_env) = json(value: Concurrent::Future.execute { 42 }.value(10))
  def busy(_env, tag) = json(pending: ($busy = Concurrent::Future.execute { wait_for_gate(tag) }).incomplete?)
  def await(_env) = json(done: $busy.wait.complete?)
  def timer(_env) = json(on: ($timer = Concurrent::TimerTask.execute(execution_interval: 600) { 1 }).running?)
  def stop_timer(_env) = json(off: $timer.shutdown)
  def scheduled(_env) = json(pending: Concurrent::ScheduledTask.execute(600) { 1 }.pending?)
end

run Support.route(Routes.new)
