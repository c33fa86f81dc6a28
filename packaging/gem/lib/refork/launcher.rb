# frozen_string_literal: true

require "rbconfig"

module Refork
  # Turns this Ruby process into the gem's binary, which so keeps its pid and its inherited sockets.
  module Launcher
    BINARY = File.expand_path("../../libexec/refork", __dir__)

    def self.exec(*arguments)
      abort "refork runs only on Linux, and this is #{RUBY_PLATFORM}" unless RUBY_PLATFORM.include?("linux")

      [$stdout, $stderr].each(&:flush)
      Kernel.exec({ "REFORK_RUBY" => RbConfig.ruby }, [BINARY, "refork"], *arguments)
    rescue SystemCallError => e
      abort "refork: cannot run its binary, which needs glibc: #{e.message}"
    end
  end
end
