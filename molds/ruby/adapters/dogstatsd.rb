# frozen_string_literal: true

module Refork
  # dogstatsd-ruby starts its threads again in a fork, but sends its last batch only when it is told to.
  class DogstatsdAdapter < Adapter
    CLIENT = "Datadog::Statsd"
    BUFFER = "Datadog::Statsd::MessageBuffer"
    SINGLE = "Datadog::Statsd::SingleThreadSender"

    library "dogstatsd-ruby", version: "Datadog::Statsd::VERSION", understands: "5.3"..."6"
    tracks CLIENT, BUFFER, SINGLE

    def before_fork = flush
    def before_exit = flush

    # What another thread has added since the flush is the worker's to send.
    def in_new_mold
      each(BUFFER, &:reset)
      each(SINGLE) { |sender| sender.instance_variable_get(:@message_queue)&.clear }
    end

    def judge = mark(threads(%r{/datadog/statsd/(?:sender|timer)\.rb:}), :safe)

    private

    def flush = each(CLIENT) { |client| client.flush(sync: true) }
  end
end
