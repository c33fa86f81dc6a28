# frozen_string_literal: true

module Refork
  # The files that the running code came from.
  class Sources
    # Watches a boot, since $LOADED_FEATURES lacks what `load` reads, such as Rails' initializers.
    def self.record(*paths)
      watch = TracePoint.new(:script_compiled) do |event|
        paths << event.instruction_sequence.absolute_path unless event.eval_script
      end
      watch.enable
      yield
      files = paths.compact.map { |path| File.expand_path(path) } - $LOADED_FEATURES
      new(files.select { |path| File.file?(path) })
    ensure
      watch.disable
    end

    def initialize(unlisted)
      @unlisted = unlisted
      # Judged by its text, because Bundler writes or touches it at any boot.
      @lockfile = Bundler.default_lockfile.to_s if defined?(Bundler) && ENV.key?("BUNDLE_GEMFILE")
      @locked = read_lockfile
    end

    # The path of one that has changed or gone. Unlike mtime, ctime cannot be set back by a deploy tool.
    def changed_since(time)
      return @lockfile if read_lockfile != @locked

      (@unlisted + $LOADED_FEATURES).find do |path|
        path.start_with?("/") && File.ctime(path).to_f > time
      rescue SystemCallError
        true
      end
    end

    private

    def read_lockfile
      File.binread(@lockfile) if @lockfile
    rescue SystemCallError
      nil
    end
  end
end
