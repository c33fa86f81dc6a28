# frozen_string_literal: true

module Refork
  # Guards the finalizer of an object that has crossed a fork, whenever it runs: other processes hold a copy.
  module Finalizers
    Finalizer = Struct.new(:callable, :forks) do
      def call(id) = Cleanup.guard(forks != Cleanup.forks) { callable.call(id) }
    end

    class << self
      def watch = Wrapper.around(ObjectSpace.singleton_class, %i[define_finalizer], "Finalizers.define")

      def define(_receiver, arguments, block)
        callable = arguments.fetch(1, block)
        return yield unless callable.respond_to?(:call) && arguments.size.positive? && Refork.main_ractor?

        # A Tempfile defines its finalizer again when it is reopened.
        arguments[1] = Finalizer.new(callable, Tempfiles.forks_before(arguments.first) || Cleanup.forks)
        yield
        [0, callable]
      end
    end
  end
end
