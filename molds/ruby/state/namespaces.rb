# frozen_string_literal: true

module Refork
  # The constants of the app's own files, and the variables of its modules and classes.
  module Namespaces
    NAME = Module.instance_method(:name)
    CONSTANTS = Module.instance_method(:constants)

    @fields = {}
    @files = {}

    class << self
      def variables
        index unless @features == $LOADED_FEATURES.size
        constants = @constants.filter_map do |scope, name, path|
          next unless scope.const_defined?(name, false)

          prefix = scope == Object ? "" : "#{name_of(scope)}::"
          Variables::Variable.root("#{prefix}#{name}", name, scope.const_get(name, false), path)
        end
        constants + @modules.flat_map { |scope, path| of_module(scope, path) }
      end

      def files = (@constants.map(&:last) + @modules.map(&:last)).uniq
      def name_of(scope) = NAME.bind_call(scope) || "an anonymous class"

      # The instance and class variables that a file names. Others are a framework's.
      def fields_in(path)
        @fields[path] ||= File.binread(path).scan(/@@?[a-zA-Z_]\w*/).uniq.map(&:to_sym)
      rescue SystemCallError
        []
      end

      # Of a class or a module. It is empty for Ruby's own.
      def file_of(scope)
        return file_of_methods(scope) unless (name = NAME.bind_call(scope))

        @files[name] ||= begin
          path, = Object.const_source_location(name)
          path && !autoloader?(path) ? path : file_of_methods(scope)
        rescue NameError
          file_of_methods(scope)
        end
      end

      private

      def of_module(scope, path)
        names = Variables::NAMES.bind_call(scope) + scope.class_variables(false)
        return [] if names.empty?

        (names & fields_in(path)).map do |name|
          value = name.start_with?("@@") ? scope.class_variable_get(name) : scope.instance_variable_get(name)
          Variables::Variable.root("#{name_of(scope)}.#{name}", name, value, path)
        end
      end

      def index
        @features = $LOADED_FEATURES.size
        @constants = []
        @modules = []
        scopes = { Object => true }.compare_by_identity
        waiting = [Object]
        while (scope = waiting.shift)
          inner = CONSTANTS.bind_call(scope, false).filter_map { |name| index_constant(scope, name) }
          waiting.concat(inner.reject { |each| scopes.key?(each) }.each { |each| scopes[each] = true })
        end
        @modules.uniq! { |each, _| name_of(each) }
      end

      # Returns the module that it names, if that may hold more of the app's.
      def index_constant(scope, name)
        return if scope.autoload?(name, false)

        path, = scope.const_source_location(name, false)
        return if path.nil? || (path && !autoloader?(path) && Owners.of(path) != :app)

        case (value = scope.const_get(name, false))
        when Module then index_module(value)
        when Numeric, Symbol, Regexp, true, false, nil then nil
        else (@constants << [scope, name, path] if path) && nil
        end
      rescue NameError
        nil
      end

      def index_module(scope)
        path = file_of(scope)
        @modules << [scope, path] if Owners.of(path) == :app
        scope if path.empty? || Owners.of(path) == :app
      end

      def autoloader?(path) = path.include?("/zeitwerk/")

      def file_of_methods(scope)
        [scope, scope.singleton_class].each do |owner|
          name = owner.instance_methods(false).first || owner.private_instance_methods(false).first
          path, = name && owner.instance_method(name).source_location
          return path if path
        end
        ""
      end
    end
  end
end
