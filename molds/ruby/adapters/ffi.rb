# frozen_string_literal: true

module Refork
  # ffi starts a thread with its first callback, to run those that come from native threads.
  class FfiAdapter < Adapter
    ADVICE = "Upgrade ffi to 1.17.1 or later, which starts this thread again in a fork."

    library "ffi", version: "FFI::VERSION", understands: "1"..."2"

    def in_new_worker(_identity)
      @forked = true
    end

    # From 1.17.1 it comes back in a fork. It serves only its own process, so no mold need stay for it.
    def judge
      returns = ::FFI.respond_to?(:_async_cb_dispatcher_atfork_child)
      mark(idle_threads, (:safe if returns || !@forked), advice: ADVICE)
    end

    def idle_threads = threads("FFI Callback Dispatcher")
  end
end
