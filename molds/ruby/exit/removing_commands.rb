# frozen_string_literal: true

module Refork
  # Takes the paths that other processes still use out of an exit handler's `rm`.
  module RemovingCommands
    # With no more of the shell's syntax than quotes and wildcards.
    PLAIN = %r{\A\s*(?:/\S*/)?rm\s[^$`;&|<>(){}~\n]*\z}
    WORD = /(?:[^\s'"\\]|\\.|'[^']*'|"[^"]*")+/

    class << self
      def watch
        [Kernel, Kernel.singleton_class].each do |it|
          Wrapper.around(it, %i[system `], "RemovingCommands.run")
        end
      end

      def run(_receiver, arguments, _block)
        words = words_of(arguments.grep_v(Hash)) unless arguments.grep(Hash).any? { |it| it.key?(:chdir) }
        return yield unless words && File.basename(words.first) == "rm"

        options, paths = words.drop(1).partition { |word| word.start_with?("-") }
        left = paths.reject { |path| Cleanup.spare(path, tree: options.any?(/\A-\w*[rR]|--recursive/)) }
        arguments.replace([command(options, left)]) if left != paths
        yield
      end

      private

      def words_of(command)
        return command.map(&:to_s) if command.size > 1

        command.first.scan(WORD).flat_map { |word| expand(word) } if PLAIN.match?(command.first.to_s)
      end

      def expand(word)
        text = word.gsub(/\\(.)|'([^']*)'|"([^"]*)"/, '\1\2\3')
        word.gsub(/\\.|'[^']*'|"[^"]*"/, "").match?(/[*?\[]/) ? Dir.glob(text) : text
      end

      def command(options, paths)
        quoted = ["rm", *options, *paths].map { |word| "'#{word.gsub("'") { "'\\''" }}'" }
        paths.empty? ? "true" : quoted.join(" ")
      end
    end
  end
end
