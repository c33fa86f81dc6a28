# frozen_string_literal: true

module Refork
  # The first role of a lineage: loads Bundler, the hooks and the app, and becomes the generation-0 mold.
  class Boot
    PROTOCOL = 1

    def initialize(order)
      @order = order
    end

    def run
      Process.setproctitle(@order.text("title").to_s)
      check_protocol
      Programs.note(@order.text("jobs"))
      Headroom.requests_overlap = fibers? || @order.number("threads") > 1
      Adapters.before_load
      set_up_bundler
      load_libraries
      Heap.before_load(@order.text("sharing").to_s.split(","))
      mold = Mold.new(load_server, Identity.new("mold", @order))
      Signals.install
      mold.start_lineage
      mold
    rescue SignalException
      raise
    rescue Exception => e
      Failure.report("failed", e)
      exit 1
    end

    private

    def check_protocol
      return if @order.number("protocol") == PROTOCOL

      raise Error, "this mold speaks protocol #{PROTOCOL}, not #{@order.text("protocol")}"
    end

    def set_up_bundler
      gemfile = [ENV.fetch("BUNDLE_GEMFILE", ""), *Dir.glob("{Gemfile,gems.rb}")].find { |path| !path.empty? }
      return unless gemfile

      ENV["BUNDLE_GEMFILE"] = File.expand_path(gemfile)
      require "bundler"
      begin
        Bundler.ui.silence { Bundler.setup }
      rescue Bundler::BundlerError => e
        advice = " Run `bundle install`." if e.is_a?(Bundler::GemNotFound)
        raise Error, "Bundler: #{e.message.split.join(" ")}#{advice}"
      end
    end

    def load_libraries
      require "socket"
      require "stringio"
      require "tempfile"
      require_gem "rack", "to load a rackup file"
      # Rack 2's middleware counts on the server to have loaded what this loads.
      require "rack/utils"
      require_gem "async", "for `fibers`" if fibers?
    end

    def require_gem(name, purpose)
      require name
    rescue LoadError => e
      raise unless e.path == name

      fix = ENV.key?("BUNDLE_GEMFILE") ? "add `gem \"#{name}\"` to the Gemfile" : "run `gem install #{name}`"
      raise Error, "refork needs the #{name} gem #{purpose}: #{fix}"
    end

    def load_server
      watch_app
      hooks = Hooks.new(@order.text("hooks"))
      app = load_app(@order.text("app"))
      Adapters.activate
      Heap.after_load
      FiberSupport.adapt if fibers?
      Server.new(app:, hooks:, window: @order.number("window"), audit: @order.number("audit") == 1)
    end

    def watch_app
      Origins.watch(@order.text("app"), @order.text("hooks"))
      State.watch(@order.text("app"), @order.text("hooks"))
      [AppForks, Generators, Cleanup, Finalizers, Tempfiles].each(&:watch)
    end

    def load_app(path)
      raise Error, "the rackup file #{path} does not exist" unless File.file?(path)

      path = File.expand_path(path)
      # Rack 2 returns the options of a `#\` line too, and parses them unless given nil.
      builder = ::Rack::Builder
      app = ::Rack.release.to_i < 3 ? builder.parse_file(path, nil).first : builder.parse_file(path)
      app.respond_to?(:call) ? app : raise(Error, "#{path} runs a #{app.class}, which has no `call` method")
    end

    def fibers? = @order.number("fibers").positive?
  end
end
