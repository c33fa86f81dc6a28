# frozen_string_literal: true

module Refork
  # statsd-instrument starts its threads again in a fork. What they have not sent stays the worker's.
  class StatsdInstrumentAdapter < Adapter
    BUFFER = "StatsD::Instrument::BatchedSink::Buffer"
    SINK = "StatsD::Instrument::BatchedSink"
    AGGREGATOR = "StatsD::Instrument::Aggregator"

    library "statsd-instrument", version: "StatsD::Instrument::VERSION", understands: "3.9"..."4"
    tracks BUFFER, SINK, AGGREGATOR

    def before_fork = flush
    def before_exit = flush

    # It forgets them only at its next metric, and a fork that exits before then would send them.
    def in_new_mold
      each(BUFFER, &:clear)
      each(AGGREGATOR) { |aggregator| aggregator.instance_variable_get(:@aggregation_state).clear }
    end

    def judge = mark(threads(%r{/statsd/instrument/(?:batched_sink|aggregator)\.rb:}), :safe)

    private

    def flush
      each(AGGREGATOR, &:flush)
      each(SINK) { |sink| sink.flush(blocking: false) }
    end
  end
end
