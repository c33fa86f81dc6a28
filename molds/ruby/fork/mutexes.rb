# frozen_string_literal: true

module Refork
  # Reports the locks that other threads hold, for `refork check`.
  module Mutexes
    class << self
      # A Monitor is found by the Mutex inside it.
      def report
        held = ObjectSpace.each_object(Mutex).select { |mutex| mutex.locked? && !mutex.owned? }
        held -= forgotten unless held.empty?
        return if held.empty?

        named = held_constants
        named.each { |name, place| Orders.report("finding", kind: "mutex", name:, place:) }
        Orders.report("finding", kind: "mutex", name: "a Mutex or Monitor") if held.size > named.size
      end

      private

      # An extension keeps its lock where only objspace can see it.
      def forgotten
        require "objspace"
        lockers = Adapters.run(:forgotten_lockers).flatten
        lockers.flat_map { |locker| ObjectSpace.reachable_objects_from(locker).grep(Mutex) }
      end

      # A lock does not know where it was made, but a constant does.
      def held_constants
        ObjectSpace.each_object(Module).to_a.flat_map do |scope|
          scope.constants(false).filter_map do |name|
            # Reading a deprecated constant warns.
            next if scope.autoload?(name) || !held?(Refork.quietly { scope.const_get(name, false) })

            place = scope.const_source_location(name, false)&.join(":")
            [scope == Object ? name : "#{scope}::#{name}", place]
          end
        rescue StandardError, LoadError
          []
        end
      end

      def held?(value)
        case value
        when Mutex then value.locked? && !value.owned?
        when ::Monitor then value.mon_locked? && !value.mon_owned?
        end
      end
    end
  end
end
