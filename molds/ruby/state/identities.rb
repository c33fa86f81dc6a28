# frozen_string_literal: true

module Refork
  # Values that are meant for one worker alone, and that may still be alive.
  module Identities
    LONGEST_TEXT = 256
    # A shorter one would be found by chance.
    SHORTEST_TRACE = 5
    ONE_WORKER = /worker|node|instance|process|consumer|producer|replica/i
    OWN_NAME = /\A[@$_]*(?:#{ONE_WORKER}_?(?:id|nr|number|name)|slot)\z/i
    SHARED_SOURCE = /env|host|config|settings/i
    LITERAL = /\A(?:nil|-?\d+|"[^#"]*")(?:, \w+)*\s*(?:[;}#]|if |unless |\z)/
    MOST_REMEMBERED = 4096

    @read = {}

    class << self
      # Those that one request has made of the pid or of entropy.
      def of_places(found) = Asks.lone_places.filter_map { |place| of_place(place, found) }

      # Those that were made of something that cannot be watched, such as `$$` or a row in a database.
      def of_variables(found)
        found.filter_map do |variable|
          case variable.value
          when Integer, String
            next if variable.word.empty? || variable.depth > 2 || !Buffers.changed?(variable)

            @read.fetch(variable.name) do |name|
              @read[name] = read_variable(variable) if @read.size < MOST_REMEMBERED
            end
          end
        end
      end

      private

      def of_place(place, found)
        return unless (lone = place.lone)

        holder = holder_of(lone, pattern(place.subject, lone.value), found)
        # The line of a string's code says little, since the next string has that line too.
        return if holder ? Callbacks.renews?(holder) : Owners.of(place.path) == :evaluated

        { **lone.origin.to_h, kind: "identity", id: place.name, name: place.subject, place: holder&.name }
      end

      def holder_of(lone, pattern, found)
        holders = found.select { |it| pattern.match?(text_of(it.value)) && !Paths.made?(it.value) }
        code = lone.origin.trail.map { |spot| Source.text_at(spot) }.join
        holders.find { |it| Source.name(it.word).match?(code) } || holders.first
      end

      def read_variable(variable)
        variable.paths.select { |path| may_be_made_in?(path, variable) }.each do |path|
          Source.assignments(path, variable.word).each do |spot, expression|
            next unless (name = meaning(variable, path, expression))
            next if Source.follows_fork_check?(spot) || Callbacks.sets_in_each_fork?(variable)

            return { kind: "identity", id: spot.join(":"), name:, place: variable.name }
          end
        end
        nil
      end

      def may_be_made_in?(path, variable)
        return false unless Owners.of(path) == :app

        OWN_NAME.match?(variable.word) || Source.text(path).include?("$$") ||
          (variable.value.is_a?(Integer) && Source.counts_up?(path, variable.word))
      end

      def meaning(variable, path, expression)
        if expression.include?("$$")
          Asks::PID if Source.spots(path, "$$").none? { |spot| Source.follows_fork_check?(spot) }
        elsif OWN_NAME.match?(variable.word)
          "a worker's own name" unless SHARED_SOURCE.match?(expression) || LITERAL.match?(expression)
        elsif variable.value.is_a?(Integer) && Source.counts_up?(path, variable.word)
          unless LITERAL.match?(expression) || expression.match?(/\.(size|count)/)
            "a number from a reserved block"
          end
        end
      end

      # Of the texts that are commonly made of it.
      def pattern(subject, value)
        return /(?<!\h)#{value}(?!\h)/ if subject == Asks::PID

        traces = case value
                 when String then [value.unpack1("H8"), *base64(value), value.byteslice(0, 8).inspect[1..-2]]
                 when Integer then [value.to_s, value.to_s(16), value.to_s(36)]
                 else [value.to_s]
                 end
        Regexp.union(traces.select { |trace| trace.size >= SHORTEST_TRACE })
      end

      def base64(bytes)
        text = [bytes.byteslice(0, 6)].pack("m0").delete("=")
        [text, text.tr("+/", "-_")]
      end

      def text_of(value)
        case value
        when String then value.unpack1("a#{LONGEST_TEXT}").inspect
        when Integer then value.bit_length > LONGEST_TEXT ? "" : "#{value} ##{value.to_s(16)}"
        when Float then value.to_s
        else ""
        end
      end
    end
  end
end
