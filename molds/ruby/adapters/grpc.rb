# frozen_string_literal: true

module Refork
  # Only explains: once gRPC has started its threads, it raises at any use in a fork.
  class GrpcAdapter < Adapter
    ADVICE = "gRPC cannot be used in a fork of a process that has used it. " \
             "Use it on few routes and not while the app boots, or give those routes a pool of their own."
    THREAD = /\A(default-executo|resolver-execut|grpc_global_tim|timer_manager|event_engine)\z/

    library "grpc", version: "GRPC::VERSION", understands: "1"..."2"

    def judge = mark(native_threads(THREAD), nil, advice: ADVICE)
  end
end
