# frozen_string_literal: true

module Refork
  # The blocks of the user's hooks file, by name.
  class Hooks
    NAMES = %i[
      before_fork after_mold_fork after_worker_fork after_worker_ready after_request_complete
      after_worker_timeout before_worker_exit before_service_worker_ready before_service_worker_exit
    ].freeze

    def initialize(path)
      @blocks = {}
      HooksFile.new(self).read(path) if path
    end

    def add(name, block)
      (@blocks[name] ||= []) << block
    end

    def include?(name) = @blocks.key?(name)
    def blocks(*names) = @blocks.values_at(*names).compact.flatten

    def run(name, *arguments)
      @blocks[name]&.each do |block|
        # Unlike a block, a lambda refuses arguments that it does not name.
        block.call(*(block.lambda? && block.arity >= 0 ? arguments.first(block.arity) : arguments))
      end
    end

    # For a hook whose failure can only be logged.
    def run_contained(name, *arguments)
      Failure.contain(name) { run(name, *arguments) } if include?(name)
    end
  end
end
