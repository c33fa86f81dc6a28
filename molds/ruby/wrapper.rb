# frozen_string_literal: true

module Refork
  # Wraps methods in place. A prepended module would recurse for ever once a library aliased the same
  # method, as resolv-replace and logging do.
  module Wrapper
    class << self
      # `handler` names a method under Refork. It gets the receiver, the arguments and the block, and yields
      # to call the original with what is then in the arguments.
      def around(owner, names, handler)
        names.each do |name|
          hidden = owner.private_method_defined?(name)
          owner.define_method(inner(name), original(owner, name))
          owner.send(:private, inner(name))
          Refork.quietly { redefine(owner, name, handler) }
          owner.send(:private, name) if hidden
        end
      end

      # Puts the original back, unless a library has replaced the method since.
      def remove(owner, name)
        return unless owner.instance_method(name).source_location&.first == __FILE__

        hidden = owner.private_method_defined?(name)
        Refork.quietly { owner.define_method(name, owner.instance_method(inner(name))) }
        owner.send(hidden ? :private : :public, name)
      end

      private

      def inner(name) = "refork_#{name == :` ? "backquote" : name}"

      def original(owner, name)
        prepended = owner.ancestors.take_while { |ancestor| ancestor != owner }
        method = owner.instance_method(name)
        method = method.super_method while prepended.include?(method.owner)
        method
      end

      # From text, since no other Ractor could call a method made from a block.
      def redefine(owner, name, handler)
        owner.module_eval(<<~RUBY, __FILE__, __LINE__ + 1)
          # ruby2_keywords def pipe(*arguments, &block)
          #   ::Refork::Origins.opened(self, arguments, block) { refork_pipe(*arguments, &block) }
          # end
          ruby2_keywords def #{name}(*arguments, &block)
            ::Refork::#{handler}(self, arguments, block) { #{inner(name)}(*arguments, &block) }
          end
        RUBY
      end
    end
  end
end
