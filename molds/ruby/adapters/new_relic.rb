# frozen_string_literal: true

module Refork
  # New Relic starts again in a fork, at its first transaction. Until then the fork has the worker's data,
  # pipe and connection, so the new mold lets go of them.
  class NewRelicAdapter < Adapter
    # Seconds that an exit waits for the agent to connect, without which it sends nothing.
    PATIENCE = 3

    library "newrelic_rpm", version: "NewRelic::VERSION::STRING", understands: "9"..."11"

    def in_new_mold
      return unless agent

      agent.drop_buffered_data
      events = agent.instance_variable_get(:@event_loop)
      %i[@self_pipe_rd @self_pipe_wr].each { |name| events&.instance_variable_get(name)&.close }
      agent.instance_variable_set(:@event_loop, nil)
      agent.service.instance_variable_set(:@shared_tcp_connection, nil)
    end

    def judge
      own = RubyThreads.others.select { |thread| thread.key?(:newrelic_label) }
      mark([own, opened_by(own)], :safe)
    end

    def before_exit
      worker = agent&.instance_variable_get(:@worker_thread)
      Refork.wait_until(PATIENCE) { !worker&.alive? || agent.connected? }
    end

    private

    def agent = loaded("NewRelic::Agent")&.instance_variable_get(:@agent)
  end
end
