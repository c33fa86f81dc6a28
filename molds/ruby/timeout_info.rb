# frozen_string_literal: true

module Refork
  # The third argument of `after_worker_timeout`.
  TimeoutInfo = Struct.new(:thread, :rack_env) do
    # Gives the hook's thread the request's thread and fiber variables.
    def copy_thread_variables!
      own = Thread.current
      thread.keys.each { |key| own[key] = thread[key] } # rubocop:disable Style/HashEachMethods
      thread.thread_variables.each { |key| own.thread_variable_set(key, thread.thread_variable_get(key)) }
    end
  end
end
