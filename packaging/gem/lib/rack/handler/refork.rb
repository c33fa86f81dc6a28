# frozen_string_literal: true

require_relative "../../refork/launcher"

module Refork
  # For `rails server -u refork` and `rackup -s refork`. The app that they have loaded is dropped:
  # the process becomes the monitor, and a mold loads the rackup file again.
  module RackHandler
    class << self
      def run(_app, **options)
        rackup = options[:config] || "config.ru"
        abort "refork serves a rackup file, and there is no #{rackup}" unless File.file?(rackup)

        # A relative name is found again in the next release.
        app = rackup.delete_prefix("#{Dir.pwd}/")
        Launcher.exec("serve", app, *listen(options), *pid_file(options[:pid]), *debug(options))
      end

      # Rails shows this name as it boots.
      def to_s = "refork"

      private

      # The command's default address gives way to the config file's, but one that was typed does not.
      def listen(options)
        typed = options.fetch(:user_supplied_options, [:Port]).intersect?(%i[Host Port])
        return [] if !options[:Port] || (!typed && config_sets?("listen"))

        host = options[:Host] || "localhost"
        host = "[#{host}]" if host.include?(":") && !host.start_with?("[")
        ["--listen", "#{host}:#{options[:Port]}"]
      end

      # The command would remove its file at its exit, which never comes. So refork takes the file over.
      def pid_file(path)
        return [] unless path && File.file?(path)

        File.delete(path)
        config_sets?("pid_file") ? [] : ["--set", "pid_file=#{File.expand_path(path)}"]
      end

      # A breakpoint needs the terminal, and must trip no timeout.
      def debug(options)
        is_developing = options[:environment].to_s == "development" && $stdin.tty?
        is_developing && !config_sets?("debug") ? ["--debug"] : []
      end

      def config_sets?(key)
        Dir.glob("refork.{yml,yaml}").any? { |path| File.binread(path).match?(/^[^#\w\s]*#{key}\W*:/) }
      end
    end
  end
end

# Rack 3 moved the handlers to a gem of their own.
if defined?(Rackup::Handler)
  Rackup::Handler.register(:refork, Refork::RackHandler)
else
  Rack::Handler.register("refork", "Refork::RackHandler")
end
