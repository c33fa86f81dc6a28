# frozen_string_literal: true

module Refork
  # Reads from a file's text what its code can do, so that it need not be seen doing it first.
  # A spot is a path and a line's number.
  module Source
    LARGEST = 1 << 20
    DEFINITION = /^ *(?:\w+ )?def (?:self\.)?(\w+[?!]?)/
    CONDITION = /\b(?:if|unless|elsif|while|until)\b/
    FORK_CHECK = /(?:pid|\$\$).*[=!]=|[=!]=.*(?:pid|\$\$)|forked|alive/i
    BY_PID = /(?:\w\[|\.fetch\()[^\])]*pid|\w\(Process\.pid\)/i
    LOGGING = /\b(?:puts|print|warn|raise|logger|log)[ .(]/
    FRESH = /\[\]|\{\}|0|\+?""|[\w:]+\.new(?:\(\w*\))?/
    WHOLE = /each\w*|map|flat_map|join|dup|to_a|to_h|to_json|values|string|sum|slice!|group_by/

    @texts = {}
    @lines = {}

    class << self
      def forget
        @texts.each_value(&:clear).clear
        @lines.clear
      end

      def text(path)
        @texts[path] ||= (File.binread(path, LARGEST) || +"").force_encoding(Encoding::UTF_8).scrub!
      rescue SystemCallError
        ""
      end

      # These are many objects, so search the `text` first.
      def lines(path) = @lines[path] ||= text(path).lines

      def text_at((path, line)) = lines(path)[line - 1].to_s

      # The method or block that starts there.
      def body((path, line))
        first, *rest = lines(path).drop(line - 1)
        first ? [first, *rest.take_while { |text| !code?(text) || indent(text) > indent(first) }] : []
      end

      # That body, and those of the methods that it names in its own file or in the others, and so on.
      def reach(start, other_paths, depth)
        spots = [start]
        depth.times do
          words = spots.flat_map { |spot| body(spot).join.scan(/\w+[?!]?/) }
          spots |= ([start.first] | other_paths).flat_map { |path| definitions(path, words) }
        end
        spots.map { |spot| body(spot) }
      end

      # Whether that line runs only in a new process, or only once a thread has gone.
      def follows_fork_check?(spot)
        own = text_at(spot)
        return true if BY_PID.match?(own) || fork_check?(own)

        least = indent(own)
        above(spot).any? do |text|
          governs = indent(text) < least || (indent(text) == least && text.match?(/\A\s*(?:return|next)\b/))
          least = [least, indent(text)].min
          governs && fork_check?(text)
        end
      end

      # Where the code empties that variable, having taken all that is in it.
      def drain(path, word)
        return unless text(path).include?(word) && (emptying = emptying(word)).match?(text(path))

        spots(path, word).find do |spot|
          emptying.match?(text_at(spot)) && [text_at(spot), *above(spot)].any?(reading(word))
        end
      end

      # Whether those lines give the variable a new value, with no regard for the old.
      def resets?(texts, word)
        texts.none?(reading(word)) && texts.any?(/#{target(word)} = |#{emptying(word)}/)
      end

      # Where methods other than constructors set the variable, each with the expression.
      def assignments(path, word)
        assignment = /#{target(word)}(?:, [\w@$]+)* (?:\|\|)?= (.*)/
        spots(path, word).filter_map do |spot|
          text = text_at(spot)
          expression = text[assignment, 1]
          next unless expression && (indent(text).positive? || text.include?("||="))

          method = lines(path).first(spot.last).reverse.find { |each| DEFINITION.match?(each) }
          [spot, expression] unless method&.include?("def initialize") && !text.include?("$$")
        end
      end

      def counts_up?(path, word) = has?(path, word, /\+= 1\b/)
      def appends_to?(path, word) = has?(path, word, /(?:\+=|<<) /)

      # Whether that line only compares the pid, or logs it.
      def drops_pid?(spot)
        text = text_at(spot)
        !text.match?(/[ |]= /) && [FORK_CHECK, LOGGING].any? { |use| use.match?(text) }
      end

      def spots(path, word)
        return [] unless text(path).include?(word)

        all = lines(path)
        (1..all.size).filter_map { |line| [path, line] if all[line - 1].include?(word) }
      end

      def name(word) = /(?<![\w@$])#{Regexp.escape(word)}\b/

      private

      # A variable may be an entry of a Hash.
      def target(word) = /#{name(word)}|:#{Regexp.escape(word)}\]/
      def has?(path, word, use) = text(path).include?(word) && text(path).match?(/#{target(word)} #{use}/)
      def indent(text) = text[/\A\s*/].size
      def code?(text) = !text.match?(/\A\s*(?:#|\z|rescue\b|ensure\b)/)
      def fork_check?(text) = CONDITION.match?(text) && FORK_CHECK.match?(text)

      def definitions(path, words)
        return [] unless text(path).scan(DEFINITION).flatten.intersect?(words)

        spots(path, "def ").select { |spot| words.include?(text_at(spot)[DEFINITION, 1]) }
      end

      # The lines of its method that come before it, nearest first.
      def above(spot)
        least = indent(text_at(spot))
        return [] if DEFINITION.match?(text_at(spot))

        lines(spot.first).first(spot.last - 1).reverse.select { |text| code?(text) }.take_while do |text|
          is_inside = least.positive? && !DEFINITION.match?(text) && !text.match?(/\A\s*(?:class|module) /)
          least = [least, indent(text)].min
          is_inside
        end
      end

      def emptying(word)
        it = target(word)
        /#{it}(?:\[[^\]]*\]|\.\w+\s\{.*\})?\.(?:clear\b|slice!|shift\(|truncate\(0)|
         #{it}(?:,\s[\w@$]+)?\s=\s(?:.*,\s)?#{FRESH}\s*(?:[,;}\#]|$)|until\s#{it}\.empty\?/x
      end

      def reading(word)
        it = /(?:\w+\[:?)?#{name(word)}\]?/
        handed_on = /(?:[(,*]|[^|&]=|#\{)\s?#{it}\s*(?:[);}]|,(?![^=]*\s=\s)|\z)/
        /#{it}\.(?:#{WHOLE}\b|shift\()|#{handed_on}|until\s#{it}/
      end
    end
  end
end
