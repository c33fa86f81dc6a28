# frozen_string_literal: true

module Refork
  # What is known about threads, descriptors, children, files and libraries, as the fields of `holding`
  # reports. The first verdict on a thing stands, and so does the first value of each other field.
  class Verdicts
    def initialize
      @things = {}
      @states = []
    end

    def add(thing, **fields)
      key = key_of(thing)
      merge(key, fields) if key
    end

    def add_child(pid, **fields) = merge(["child", pid], fields)
    def add_state(**fields) = @states << fields

    def safe?(thing) = @things.dig(key_of(thing), :verdict) == :safe

    def to_a
      @things.map { |(kind, id), fields| { kind:, id:, **fields } } +
        @states.map { |fields| { kind: "library", **fields } }
    end

    private

    def merge(key, fields)
      @things[key] = fields.compact.merge(@things.fetch(key, {}))
    end

    def key_of(thing)
      case thing
      when Thread, NativeThreads::Task then thing.native_thread_id&.then { |id| ["thread", id] }
      when Integer then ["descriptor", thing]
      when String then ["file", File.expand_path(thing)]
      else ["descriptor", thing.to_io.fileno] unless thing.to_io.closed?
      end
    end
  end
end
