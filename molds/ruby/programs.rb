# frozen_string_literal: true

module Refork
  # The Ruby programs of the jobs that a fork of the mold can run.
  module Programs
    BETWEEN_JOBS = "\x1e"
    BETWEEN_WORDS = "\x1f"
    COMMAND_LINE = /\$0|\$PROGRAM_NAME|ARGV/

    # Says why a job cannot run in a fork.
    Apart = Class.new(StandardError)

    Program = Struct.new(:words, :path, :arguments) do
      def name = File.basename(path)

      def run
        $PROGRAM_NAME = path
        Process.setproctitle(words.join(" "))
        ARGV.replace(arguments)
        load path
      end
    end

    class << self
      # By name, the words of each job in the `boot` order.
      attr_reader :commands

      def note(listed)
        jobs = listed.to_s.split(BETWEEN_JOBS).map { |job| job.split(BETWEEN_WORDS, -1) }
        @commands = jobs.to_h { |name, *words| [name, words] }
      end

      def fetch(name) = @chosen.fetch(name)
      def any_chosen? = @chosen&.any?

      # Once the app has loaded. Returns their names.
      def choose(hooks)
        @chosen = {}
        commands.each do |name, words|
          @chosen[name] = find(words).tap { |program| check(program, hooks) }
        rescue Apart, SystemCallError => e
          Orders.report("apart", job: name, why: e.message)
        end
        @chosen.keys
      end

      # The first line that matches, in the loaded files that are not the program's own library.
      def loaded_line(program, hint)
        own = %r{/#{Regexp.escape(program.name)}(?:-\d|/|\.rb\z)}
        files = $LOADED_FEATURES.grep(/\.rb\z/) | Dir["*.ru", "config/**/*.rb"].map { File.expand_path(_1) }
        files.grep(%r{\A/}).grep_v(own).each do |path|
          next unless File.file?(path) && (text = File.binread(path)).match?(hint)

          index = text.lines.index { |line| line.match?(hint) && !line.match?(/\A\s*#/) && yield(line) }
          return "#{path}:#{index + 1}" if index
        end
        nil
      end

      private

      def find(words)
        command, *arguments = words.first(2) == %w[bundle exec] ? words.drop(2) : words
        return Program.new(words, locate(command.to_s), arguments) unless command == "ruby"
        raise Apart, "it gives Ruby more than a script" unless File.file?(arguments.first.to_s)

        Program.new(words, File.expand_path(arguments.first), arguments.drop(1))
      end

      # Under Bundler, only the bundle's gems are seen.
      def locate(command)
        spec = Gem::Specification.find { |it| it.executables.include?(command) } if defined?(Gem)
        path = spec ? Gem.activate_bin_path(spec.name, command) : command
        first_line = File.open(path, "rb") { _1.gets(256) } if path.include?("/")
        return File.expand_path(path) if first_line&.match?(/\A#!.*ruby/)

        raise Apart, "#{command} is neither a Ruby script nor a program of the app's gems"
      end

      def check(program, hooks)
        paired = %i[before_fork after_worker_fork].all? { |name| hooks.include?(name) }
        raise Apart, "`before_fork` may stop what only `after_worker_fork` starts" if paired

        why = other_environment(program) || look_at_command_line(program)
        why ||= Adapters.run(:against_job, program).compact.first
        raise Apart, why if why
      end

      def other_environment(program)
        named = program.arguments.join(" ")[/(?:\A| )(?:-e ?|--environment[= ])(\w+)/, 1]
        own = ENV.values_at("APP_ENV", "RAILS_ENV", "RACK_ENV").compact.first || "development"
        "it asks for the environment #{named}, and the app has booted in #{own}" if named && named != own
      end

      # Every Rails command and Rake task has one of these names, which say nothing of a job.
      def look_at_command_line(program)
        return if %w[rails rake].include?(program.name)

        name = %r{["'/]#{Regexp.escape(program.name)}\b}
        place = loaded_line(program, COMMAND_LINE) { |line| line.match?(name) }
        "#{place} looks at the command line while the app loads" if place
      end
    end
  end
end
