# frozen_string_literal: true

module Refork
  # Walks from the app's own variables to what they hold. It runs none of the app's code.
  module Variables
    MOST = 10_000
    MOST_ENTRIES = 16
    DEEPEST = 6
    # Libraries' objects in a row.
    DEEPEST_IN_LIBRARIES = 2
    # The files that are searched for the uses of a global.
    MOST_FILES = 32
    NAMES = Kernel.instance_method(:instance_variables)
    FIELD = Kernel.instance_method(:instance_variable_get)
    CLASS = Kernel.instance_method(:class)
    PAIRS = Hash.instance_method(:to_a)

    # `name` is as a finding shows it, and `word` as the code in `path` calls it. A global has no path.
    Variable = Struct.new(:name, :word, :value, :path, :depth, :in_libraries) do
      def self.root(name, word, value, path) = new(name, word.to_s, value, path, 0, 0)

      def child(suffix, word, value, path = self.path)
        Variable.new("#{name}#{suffix}", word.to_s, value, path, depth + 1, in_libraries)
      end

      def paths = path ? [path] : Variables.files.select { |file| Source.text(file).include?(word) }
    end

    class << self
      def note_start(app_files)
        @app_files = app_files
        @rubys_globals = global_variables
      end

      def files = (@app_files + Namespaces.files).uniq.first(MOST_FILES)

      # Nearest first. An object is listed under each of its names.
      def walk(app, roots)
        found = globals + Namespaces.variables + roots + stack(app)
        entered = {}.compare_by_identity
        found.each do |variable|
          break if found.size > MOST
          next if variable.depth == DEEPEST || entered.key?(variable.value)

          entered[variable.value] = true
          found.concat(children(variable))
        end
        found
      end

      private

      def globals
        names = (global_variables - @rubys_globals).grep(/\A\$[a-z]\w+\z/i).grep_v(/\A\$[A-Z_]+\z/)
        # Ruby has no other way to read a global by its name.
        names.map { |name| Variable.root(name.to_s, name, TOPLEVEL_BINDING.eval(name.to_s), nil) } +
          Thread.main.keys.map { |key| Variable.root("Thread.current[:#{key}]", key, Thread.main[key], nil) }
      end

      # The app's own middleware may lie deep in the stack.
      def stack(app)
        layers = [app]
        layers << app while layers.size < 100 && (app = FIELD.bind_call(app, :@app))
        layers.map { |layer| Variable.root(Namespaces.name_of(CLASS.bind_call(layer)), "", layer, nil) }
      end

      def children(variable)
        case variable.value
        when nil, true, false, Numeric, Symbol, String, Module, IO, Thread then []
        when Proc then locals(variable)
        when Hash then entries(variable) + fields(variable)
        when Array then elements(variable) + fields(variable)
        else fields(variable)
        end
      end

      def entries(variable)
        # A block over a Hash could make another thread's insertion fail, so this takes a copy.
        pairs = variable.value.size > MOST_ENTRIES * 16 ? [] : PAIRS.bind_call(variable.value)
        pairs.first(MOST_ENTRIES).map do |key, each|
          case key
          when Symbol then variable.child("[:#{key}]", key, each)
          # It may be a secret.
          else variable.child("[…]", variable.word, each)
          end
        end
      end

      def elements(variable)
        return [] if variable.value.size > MOST_ENTRIES / 4

        variable.value.to_a.each_with_index.map { |each, index| variable.child("[#{index}]", "", each) }
      end

      def locals(variable)
        path, = variable.value.source_location
        return [] unless path && Owners.watched?(path) && (scope = scope_of(variable.value))

        owner = variable.dup.tap { |it| it.name = File.basename(path) }
        names = scope.local_variables.grep_v(/\A_/)
        names.map { |name| owner.child(" #{name}", name, scope.local_variable_get(name), path) } +
          named_fields(owner, scope.receiver, path) + [owner.child(" self", "", scope.receiver, path)]
      end

      def scope_of(block)
        block.binding
      rescue ArgumentError
        nil
      end

      # Of a block's receiver, which may be the main object or Rack's builder.
      def named_fields(owner, receiver, path)
        return [] if Owners.watched?(Namespaces.file_of(CLASS.bind_call(receiver)))

        names = NAMES.bind_call(receiver) & Namespaces.fields_in(path)
        names.map { |name| owner.child(" #{name}", name, FIELD.bind_call(receiver, name), path) }
      end

      def fields(variable)
        path = Namespaces.file_of(CLASS.bind_call(variable.value))
        owner = Owners.of(path)
        return [] unless owner == :app || (owner == :library && variable.in_libraries < DEEPEST_IN_LIBRARIES)

        NAMES.bind_call(variable.value).map do |name|
          child = variable.child(".#{name}", name, FIELD.bind_call(variable.value, name), path)
          child.in_libraries += 1 if owner == :library
          child
        end
      end
    end
  end
end
