# frozen_string_literal: true

module Refork
  # ffi starts a thread with its first callback, as when ruby-vips loads.
  class FfiAdapter < Adapter
    library "ffi", version: "FFI::VERSION", understands: "1"..."2"

    def in_new_worker(_identity)
      @forked = true
    end

    # It only serves its own process, so the first mold need not stay for it.
    def judge = (mark(threads("FFI Callback Dispatcher"), :safe) unless @forked)
  end
end
