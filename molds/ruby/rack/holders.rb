# frozen_string_literal: true

module Refork
  # Finds who can still write to a stream that its body has left open, by following references.
  # It does not look into constants and globals, through which everything is in reach of everyone.
  # rubocop:disable Style/CaseEquality -- the objects may be proxies, or have no methods at all
  module Holders
    # Objects to visit for each thread or task, nearest first.
    MAX_VISITS = 1000
    # Blocks nested in blocks, around a `yield`.
    MAX_NESTING = 4

    class << self
      # A thread of the app's, or a task that this request started. Nil if there is none.
      def of(stream)
        threads = Thread.list.reject { |thread| thread == Thread.main || thread.name&.match?(/\Arefork \d/) }
        threads.find { |thread| reaches?([thread], stream) } ||
          tasks_under(current_task).find { |task| reaches?([task, task.fiber], stream) }
      end

      # Whether the body, or one that it wraps, has the object in an instance variable.
      def kept_by?(body, object)
        body = body.instance_variable_get(:@body) while ::Rack::BodyProxy === body
        return false unless Kernel === body

        body.instance_variables.any? { |name| object.equal?(body.instance_variable_get(name)) }
      end

      private

      def current_task = (::Async::Task.current? if defined?(::Async::Task))

      def tasks_under(node)
        children = node&.children&.to_enum.to_a
        children.select(&:alive?) + children.flat_map { |child| tasks_under(child) }
      end

      def reaches?(queue, stream)
        require "objspace"
        seen = {}.compare_by_identity
        MAX_VISITS.times do |index|
          break if index == queue.size

          references(queue[index]).each do |object|
            return true if stream.equal?(object)

            queue << object if !seen.key?(object) && (seen[object] = leads_on?(object))
          end
        end
        false
      end

      # Other threads and tasks are asked in their own right, and refork's objects lead to every stream.
      def leads_on?(object)
        case object
        when String, Symbol, Numeric, Module, Thread, Role, Exchange, Response, Fiber.current then false
        when ObjectSpace::InternalObjectWrapper then !%i[T_IMEMO T_CLASS T_ICLASS].include?(object.type)
        else !(defined?(::Async::Node) && ::Async::Node === object)
        end
      end

      def references(object)
        (Proc === object && used_by(object)) || ObjectSpace.reachable_objects_from(object) || []
      end

      # A block keeps every variable around it alive, but can use only those that it names.
      def used_by(block)
        code = RubyVM::InstructionSequence.of(block)&.disasm or return
        scope = block.binding
        names = scope.local_variables.select { |name| code.b.include?(" #{name}@".b) }
        yielded_to = code.b.include?("invokeblock") ? blocks_around(block) : []
        [scope.receiver, *names.map { |name| scope.local_variable_get(name) }, *yielded_to]
      rescue ArgumentError
        # It was made from a method or a symbol, and has no binding.
        nil
      end

      def blocks_around(block)
        scopes = [block]
        Array.new(MAX_NESTING) do
          found = scopes.flat_map { |scope| ObjectSpace.reachable_objects_from(scope) }
          scopes = found.grep(ObjectSpace::InternalObjectWrapper).select { |each| each.type == :T_IMEMO }
          found.grep(Proc)
        end.flatten(1)
      end
    end
  end
  # rubocop:enable Style/CaseEquality
end
