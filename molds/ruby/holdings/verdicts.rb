# frozen_string_literal: true

module Refork
  # What the adapters say about threads, descriptors, files and libraries. The first word on a thing stands.
  class Verdicts
    def initialize
      @things = {}
      @states = []
    end

    def add(thing, **fields)
      key = key_of(thing)
      @things[key] ||= fields if key
    end

    def add_state(**fields) = @states << fields

    def on(thing) = @things[key_of(thing)]

    # As the fields of `holding` reports.
    def to_a
      @things.map { |(kind, id), fields| { kind:, id:, **fields } } +
        @states.map { |fields| { kind: "library", **fields } }
    end

    private

    def key_of(thing)
      case thing
      when Thread, NativeThreads::Task then ["thread", thing.native_thread_id] if thing.native_thread_id
      when Integer then ["descriptor", thing]
      when String then ["file", File.expand_path(thing)]
      else ["descriptor", thing.to_io.fileno] unless thing.to_io.closed?
      end
    end
  end
end
