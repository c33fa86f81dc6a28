# frozen_string_literal: true

module Refork
  # `server.logger`: writes to the monitor's log. The standard Logger is a gem that a bundle may lack.
  class Logger
    { debug: "debug", info: "info", warn: "warn", error: "error", fatal: "error" }.each do |name, level|
      define_method(name) do |message = nil, &block|
        Orders.report("log", level:, message: (block ? block.call : message).to_s)
        true
      end

      # The monitor does the filtering.
      define_method(:"#{name}?") { true }
    end

    def <<(message)
      info(message.to_s.chomp)
      self
    end
  end
end
