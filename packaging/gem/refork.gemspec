# frozen_string_literal: true

# Built by scripts/package, which puts any binary and the licence beside this file.
Gem::Specification.new do |gem|
  gem.name = "refork"
  gem.version = ENV.fetch("REFORK_VERSION")
  # In parts, since an older RubyGems would drop "gnu" from the whole.
  parts = ENV.fetch("REFORK_PLATFORM").split("-")
  gem.platform = parts.one? ? parts.first : Gem::Platform.new(parts)
  gem.summary = "A reforking HTTP application server for Rack"
  gem.description = "Replaces all workers with forks of a warm one, so that they share its memory."
  gem.authors = ["The refork authors"]
  gem.license = "MIT"
  gem.required_ruby_version = ">= 3.1"
  # Older ones take any Linux for any other.
  gem.required_rubygems_version = ">= 3.3.22" if gem.platform.to_s.end_with?("musl")
  gem.metadata["rubygems_mfa_required"] = "true"

  gem.files = Dir.glob("{LICENSE,README.md,lib/**/*.rb,libexec/refork}", base: __dir__)
  gem.bindir = "exe"
  gem.executables = ["refork"]
end
