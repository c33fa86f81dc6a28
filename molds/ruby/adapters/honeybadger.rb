# frozen_string_literal: true

module Refork
  # Honeybadger starts its threads again in a fork, where they would send the worker's queues a second time.
  class HoneybadgerAdapter < Adapter
    WORKERS = %w[Honeybadger::Worker Honeybadger::EventsWorker].freeze
    REGISTRY = "Honeybadger::Registry"
    QUEUES = %i[@queue @send_queue].freeze

    library "honeybadger", version: "Honeybadger::VERSION", understands: "5"..."7"
    tracks(*WORKERS, REGISTRY)

    def in_new_mold
      WORKERS.product(QUEUES) { |type, name| each(type) { |it| it.instance_variable_get(name)&.clear } }
      each(REGISTRY, &:flush)
    end

    def judge = mark(threads(%r{/honeybadger/(?:events_)?worker\.rb:}), :safe)
  end
end
