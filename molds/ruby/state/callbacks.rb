# frozen_string_literal: true

module Refork
  # The blocks that run at an exit, in each fork and on threads, and the variables that they name.
  module Callbacks
    MOST = 256
    DEEPEST_CALL = 3
    # Such a handler leaves alone what a fork has inherited.
    REMOVAL = /\b(?:rm_r?f?|remove_entry\w*|unlink|delete|rmdir|kill)\b/

    @at_exit = []
    @at_fork = []

    class << self
      attr_reader :at_exit

      def watch
        [Kernel, Kernel.singleton_class].each { |it| Wrapper.around(it, %i[at_exit], "Callbacks.registered") }
      end

      def registered(_receiver, _arguments, block)
        if Refork.main_ractor? && watched?(block) && @at_exit.size < MOST
          @at_exit << block
          Asks.note(Asks::EXIT_HANDLER, nil, caller_locations(2, 2)) if of_request?(block)
        end
        yield
      end

      def add_hooks(hooks)
        @at_exit += hooks.blocks(:before_worker_exit).select { |block| watched?(block) }
        @at_fork += hooks.blocks(:after_worker_fork, :after_worker_ready).select { |block| watched?(block) }
      end

      def of_thread(thread) = [Origins.of(thread)&.block].select { |block| watched?(block) }

      def roots(threads)
        blocks = @at_exit + threads.flat_map { |thread| of_thread(thread) }
        blocks.map { |block| Variables::Variable.root("a block", "", block, block.source_location.first) }
      end

      # What a block runs. A library's code knows no variable of another file's.
      def code_about(block, variable, depth = DEEPEST_CALL)
        spot = block.source_location.first(2)
        return [] unless Owners.of(spot.first) == :app || spot.first == variable.path

        Source.reach(spot, variable.paths, depth)
      end

      def has?(block, pattern, variable) = code_about(block, variable).flatten.any?(pattern)

      # Whether each fork gives it a new value.
      def renews?(variable)
        return false if (word = variable.word).empty?

        bodies = @at_fork.flat_map { |block| code_about(block, variable, 1) }
        spots = variable.paths.select { |path| Asks.checks_in(path).any? }.flat_map { Source.spots(_1, word) }
        bodies.any? { |body| Source.resets?(body, word) } ||
          spots.any? do |spot|
            Source.resets?([Source.text_at(spot)], word) && Source.follows_fork_check?(spot)
          end
      end

      def sets_in_each_fork?(variable)
        @at_fork.any? { |block| has?(block, /#{Source.name(variable.word)}.* = /, variable) }
      end

      private

      def watched?(block) = block&.source_location && Owners.watched?(block.source_location.first)

      # What a file registers as it loads is meant for every process that has the file.
      def of_request?(block)
        spot = block.source_location.first(2)
        Origins.worker && Owners.of(spot.first) == :app && Source.body(spot).none?(REMOVAL) &&
          !caller_locations(3, 1).first.label.match?(/\A<(?:top|class|module)/)
      end
    end
  end
end
