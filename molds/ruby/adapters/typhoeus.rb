# frozen_string_literal: true

module Refork
  # Frees Typhoeus's idle libcurl handles, and with them the connections that they cache.
  class TyphoeusAdapter < Adapter
    library "typhoeus", version: "Typhoeus::VERSION", understands: "1.4"..."2"
    tracks "Typhoeus::Hydra"

    def before_fork
      each("Typhoeus::Hydra") { |hydra| renew(hydra) }
      empty_pool
    end

    private

    # A handle that is in use is not in the pool. `Pool.clear` alone would leave them to the collector.
    def empty_pool
      Typhoeus::Pool.instance_variable_get(:@mutex).synchronize do
        idle = Typhoeus::Pool.easies
        idle.pop.cleanup until idle.empty?
      end
    end

    # A hydra's connections belong to its multi handle.
    def renew(hydra)
      old = hydra.multi
      handle = old.instance_variable_get(:@handle)
      return if handle.nil? || Callers.inside?("/typhoeus/hydra") || old.easy_handles.any?

      options = hydra.instance_variable_get(:@options).except(:max_concurrency)
      hydra.instance_variable_set(:@multi, Ethon::Multi.new(options))
      handle.free
    end
  end
end
