# frozen_string_literal: true

module Refork
  # The variables that have changed since the boot, and the evidence that something drains them.
  module Buffers
    MOST_TOLD = 256
    MOST_REMEMBERED = 4096
    MOST_SUMMED = 64
    # What follows a use of a variable that takes neither one entry nor the count.
    WHOLE = /(?!\[|\.(?:size|length|count|fetch)\b)/
    CLOSERS = %i[close disconnect disconnect! shutdown finish cancel].freeze
    ARRAY_SIZE = Array.instance_method(:size)
    VALUES = Hash.instance_method(:values)
    ID = BasicObject.instance_method(:__id__)

    Evidence = Struct.new(:words, :line, :sign)
    # Each running request may have borrowed an entry from a pool, or lent one to a list of those that run.
    Sighting = Struct.new(:object, :entries_count, :requests)

    # The sizes by name, which the entries of a Hash may share.
    @at_boot = {}
    @last = {}
    @read = {}

    class << self
      def note_boot(found)
        @set = Adapters.loaded("Set") || Hash
        found.each { |it| size_of(it.value)&.then { |size| (@at_boot[it.name] ||= []) << size } }
      end

      def facts(found, threads, requests)
        @set = Adapters.loaded("Set") || Hash
        told = {}.compare_by_identity
        facts = found.filter_map do |variable|
          fact = fact_of(variable, threads, requests) unless told.key?(variable.value)
          told[variable.value] = true if fact && fact[:name]
          fact
        end
        facts.partition { |fact| fact[:name] }.flatten.first(MOST_TOLD)
      end

      def changed?(variable) = !@at_boot.fetch(variable.name, [nil]).include?(size_of(variable.value))
      def queue?(value) = Thread::Queue === value # rubocop:disable Style/CaseEquality

      private

      def fact_of(variable, threads, requests)
        return unless (size = size_of(variable.value))

        sequence = sequence_size(variable.value)
        shrunk = sequence && shrunk?(variable, size, requests)
        full = filled?(variable, size)
        return if !(full || shrunk) || pool?(variable.value)

        words, line, sign = evidence(variable, threads).to_a
        words ||= "requests take entries from it" if shrunk
        fact(variable, words, line, [sign, ("empty" unless full)]) if words || sequence
      end

      def filled?(variable, size) = size.nonzero? && !@at_boot[variable.name]&.include?(size)

      def fact(variable, words, line, signs)
        signs << "renewed" if words && Callbacks.renews?(variable)
        { kind: "buffer", id: variable.name, name: words, line:, signs: signs.compact.join(",") }
      end

      # It changes with what the value holds, and is 0 if that is nothing.
      def size_of(value)
        case value
        when Integer, Float then value
        when String then value.bytesize
        when StringIO then value.string&.bytesize
        when Hash then value.size + (value.size > MOST_SUMMED ? 0 : VALUES.bind_call(value).grep(Integer).sum)
        when @set then value.size
        else sequence_size(value)
        end
      end

      def sequence_size(value)
        case value
        when Array then ARRAY_SIZE.bind_call(value)
        when Thread::Queue then value.size
        end
      end

      def shrunk?(variable, size, requests)
        last = @last[variable.name]
        unless last || (size.positive? && @last.size < MOST_REMEMBERED && !variable.value.frozen?)
          return false
        end

        now = @last[variable.name] = Sighting.new(ID.bind_call(variable.value), size, requests)
        last&.object == now.object && !variable.word.empty? &&
          size < last.entries_count - last.requests - requests
      end

      def evidence(variable, threads)
        @read.clear if @read.size == MOST_REMEMBERED
        @read[[variable.name, Callbacks.at_exit.size, threads.size]] ||= read_evidence(variable, threads)
      end

      def read_evidence(variable, threads)
        drain = drain_of(variable)
        if (handler = exit_handler(variable, drain))
          Evidence.new("an exit handler uses it", handler.source_location.first(2).join(":"), "flushed")
        elsif (task = consumer(variable, threads))
          Evidence.new("a thread takes its work from it", task.source_location.first(2).join(":"), "consumed")
        # A number that is set back and never handed on at an exit is likely to count within a window.
        elsif drain && !variable.value.is_a?(Numeric)
          Evidence.new("a method takes them all and empties it", drain.join(":"))
        else
          Evidence.new
        end
      end

      def named?(variable) = !variable.word.empty?

      def plain?(variable) = variable.value.is_a?(Numeric) || variable.value.is_a?(String)

      # Its entries are things to close, and not records to hand on.
      def pool?(value)
        entry = value.first if value.instance_of?(Array)
        entry = VALUES.bind_call(value).first if value.is_a?(Hash) && value.size <= MOST_SUMMED
        CLOSERS.any? { |name| Variables::CLASS.bind_call(entry).method_defined?(name) }
      end

      def drain_of(variable)
        return unless named?(variable)

        paths = variable.paths.select { |path| !plain?(variable) || Source.appends_to?(path, variable.word) }
        paths.filter_map { |path| Source.drain(path, variable.word) }.first
      end

      def exit_handler(variable, drain)
        return if !drain && plain?(variable)

        Callbacks.at_exit.find do |block|
          block.binding.receiver.equal?(variable.value) ||
            (named?(variable) && Callbacks.has?(block, /#{Source.name(variable.word)}#{WHOLE}/, variable))
        end
      end

      def consumer(variable, threads)
        return unless queue?(variable.value) && named?(variable)

        tasks = threads.flat_map { |thread| Callbacks.of_thread(thread) }
        tasks.find do |task|
          Callbacks.has?(task, /#{Source.name(variable.word)}\.(?:pop|shift|deq)/, variable)
        end
      end
    end
  end
end
