# frozen_string_literal: true

require "rbconfig"

module Refork
  # Turns this Ruby process into the gem's binary, which so keeps its pid and its inherited sockets.
  module Launcher
    BINARY = File.expand_path("../../libexec/refork", __dir__)
    NO_SERVER = <<~TEXT.freeze
      refork: the gem that is installed here (#{RUBY_PLATFORM}) has no server, and only defines Refork's calls.
      The server runs on Linux, on x86_64 and aarch64. For those, install that platform's gem, or run
      `bundle lock --add-platform x86_64-linux-gnu`. Elsewhere, use another server or a Linux container.
    TEXT

    def self.exec(*arguments)
      abort NO_SERVER unless File.exist?(BINARY)

      [$stdout, $stderr].each(&:flush)
      Kernel.exec({ "REFORK_RUBY" => RbConfig.ruby }, [BINARY, "refork"], *arguments)
    rescue SystemCallError => e
      abort "refork: cannot run its binary; is this the gem for #{RUBY_PLATFORM}? #{e.message}"
    end
  end
end
