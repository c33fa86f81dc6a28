# frozen_string_literal: true

# Runs a config of Puma, Unicorn or Pitchfork, and writes down its calls as JSON.
path, output = ARGV.shift(2)
require "bundler/setup" if ENV.key?("BUNDLE_GEMFILE") || Dir.glob("{Gemfile,gems.rb}").any?
require "json"

# Configs count on what their server or Rails has loaded before them.
{ Concurrent: "concurrent", Etc: "etc", FileUtils: "fileutils", Logger: "logger", Pathname: "pathname",
  Pitchfork: "pitchfork", Puma: "puma", Rails: "rails", Unicorn: "unicorn" }.each do |name, library|
  Object.autoload(name, library) unless Object.const_defined?(name)
end

calls = []
sources = {}
read = []
plain = lambda do |value|
  case value
  when Array then value.map(&plain)
  when Hash then value.to_h { |key, item| [key.to_s, plain.call(item)] }
  when true, false, nil then value
  else value.to_s.dup.force_encoding("UTF-8").scrub
  end
end

watcher = Module.new do
  %i[[] fetch key? include?].each do |reader|
    define_method(reader) do |name, *rest, &block|
      # Libraries read many variables of their own.
      from = caller_locations(1, 1).first&.path
      read << name if sources.key?(from) || sources.each_value.any? { |text| text.b.include?(name.to_s.b) }
      super(name, *rest, &block)
    end
  end
end
ENV.singleton_class.prepend(watcher)

config = Class.new do
  def initialize = @options = {}
  def cluster = yield
  def get(_name, default = nil) = default
  def respond_to_missing?(name, _private) = !name.start_with?("to_")

  define_method(:load) do |file|
    file = File.expand_path(file)
    instance_eval(sources[file] = File.read(file, encoding: "BOM|UTF-8"), file)
  end

  define_method(:method_missing) do |name, *values|
    from = caller_locations(1, 1).first
    options = values.last.is_a?(Hash) ? values.pop : {}
    place = "#{from.path.delete_prefix("#{Dir.pwd}/")}:#{from.lineno}"
    calls << plain.call({ name:, values:, options:, place: })
    nil
  end
end
before = ENV.to_h
dsl = config.new
dsl.load(path)
dsl.instance_variable_get(:@options).each_key do |key|
  calls << plain.call({ name: "@options[#{key.inspect}]", values: [], place: path })
end
changed = ((ENV.to_a - before.to_a) | (before.to_a - ENV.to_a)).map(&:first)

File.write(output, JSON.generate(plain.call({ calls:, read:, changed: })))
