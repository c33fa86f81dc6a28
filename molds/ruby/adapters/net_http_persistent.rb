# frozen_string_literal: true

module Refork
  # Closes net-http-persistent's idle connections, which it starts again at their next use.
  class NetHttpPersistentAdapter < Adapter
    STACK = "Net::HTTP::Persistent::TimedStackMulti"

    library "net-http-persistent", version: "Net::HTTP::Persistent::VERSION", understands: "3"..."5"
    tracks STACK

    # `shutdown` is final, and version 3 has no `reload`. A connection that is in use is not on the stack.
    def before_fork
      each(STACK) do |stack|
        stack.instance_variable_get(:@mutex).synchronize do
          stack.instance_variable_get(:@ques).each_value { |idle| idle.each(&:finish) }
        end
      end
    end
  end
end
