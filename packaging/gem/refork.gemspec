# frozen_string_literal: true

# Built by scripts/package, which puts the binary and the licence beside this file.
Gem::Specification.new do |gem|
  gem.name = "refork"
  gem.version = IO.popen(["#{__dir__}/libexec/refork", "--version"], &:read).split.last
  gem.platform = Gem::Platform.new([Gem::Platform.local.cpu, "linux", nil])
  gem.summary = "A reforking HTTP application server for Rack"
  gem.description = "Replaces all workers with forks of a warm one, so that they share its memory."
  gem.authors = ["The refork authors"]
  gem.license = "MIT"
  gem.required_ruby_version = ">= 3.1"
  gem.metadata["rubygems_mfa_required"] = "true"

  gem.files = Dir.glob("{LICENSE,README.md,lib/**/*.rb,libexec/refork}", base: __dir__)
  gem.bindir = "exe"
  gem.executables = ["refork"]
end
