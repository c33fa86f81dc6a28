# frozen_string_literal: true

module Refork
  # Who this process is. Hooks get it as `worker`.
  class Identity
    attr_reader :role, :nr, :generation, :pool, :pid
    attr_accessor :requests_count

    def initialize(role, order)
      @role = role
      @nr = order.number("id") if worker?
      @generation = order.number("generation")
      @pool = order.text("pool")
      @pid = Process.pid
      @requests_count = 0
    end

    def worker? = role == "worker"
    def mold? = role == "mold"
    def service? = role == "service"
    def to_s = [role, nr, "gen", generation, "pid", pid].compact.join(" ")
    alias to_log to_s
  end
end
