# frozen_string_literal: true

module Refork
  # Runs the callbacks of the adapters whose libraries the app has loaded.
  module Adapters
    # Included in every tracked class, since one walk of the heap can look for only one module.
    module Tracked; end

    @waiting = []
    @active = []
    # Those that have failed since `before_fork` began, and the names of all that ever have.
    @doubted = []
    @reported = []

    class << self
      # What `judge` is collecting, and the open IO objects that it may judge.
      attr_reader :verdicts, :ios

      def add(adapter) = @waiting << adapter

      def before_load
        @waiting.each { |adapter| contain(adapter) { adapter.before_load } }
      end

      # Returns what each adapter answered.
      def run(callback, *arguments)
        activate
        @doubted.clear if %i[before_fork in_new_mold].include?(callback)
        answers = @active.map { |adapter| contain(adapter) { adapter.public_send(callback, *arguments) } }
        # It has vouched for what it then could not put right.
        failed = @doubted.first if callback == :in_new_mold
        raise Error, "the adapter for #{failed.name} failed" if failed

        answers
      ensure
        @instances = nil unless @remembering
      end

      # Lets the callbacks that the block runs share one walk of the heap.
      def with_one_walk
        outer = @remembering
        @remembering = true
        yield
      ensure
        @instances = nil unless (@remembering = outer)
      end

      def judge(verdicts = Verdicts.new, ios = [])
        @verdicts = verdicts
        @ios = ios
        with_one_walk { %i[judge judge_rest].each { |callback| run(callback) } }
        verdicts
      ensure
        @verdicts = @ios = nil
      end

      # Takes up the libraries that have been loaded since the last call.
      def activate
        found, @waiting = @waiting.partition { |adapter| contain(adapter) { adapter.loaded? } }
        found.each { |adapter| contain(adapter) { take_up(adapter) } }
      end

      # The constant of that name, if the app has loaded it. Looking triggers no autoload.
      def loaded(name)
        name.split("::").reduce(Object) do |scope, part|
          break unless scope.is_a?(Module) && scope.const_defined?(part, false) && !scope.autoload?(part)

          scope.const_get(part, false)
        end
      end

      # Only the heap knows them all: every role, shard and pool, and clients kept in any variable.
      def instances(class_name)
        return [] unless (type = loaded(class_name)).is_a?(Module)

        (@instances ||= walk).grep(type)
      end

      def doubted?(adapter) = @doubted.include?(adapter)

      def contain(adapter)
        yield
      rescue StandardError, ScriptError => e
        @doubted |= [adapter]
        report_failure(adapter, e) unless @reported.include?(adapter.name)
        nil
      end

      private

      def report_failure(adapter, error)
        @reported << adapter.name
        message = "the adapter for #{adapter.name} failed, so the general rules judge that library: " \
                  "#{error.class}: #{error.message}"
        Orders.report("log", level: "warn", message:)
      end

      def take_up(adapter)
        unless adapter.understands?
          message = "the adapter for #{adapter.name} does nothing for version #{adapter.version}"
          return Orders.report("log", level: "info", message:)
        end

        adapter.after_load
        @active << adapter
        @instances = nil
      end

      def walk
        types = @active.flat_map { |adapter| adapter.class.tracked }.map { |name| loaded(name) }.grep(Module)
        types.each { |type| type.include(Tracked) unless type.include?(Tracked) }
        ObjectSpace.each_object(Tracked).to_a
      end
    end
  end
end
