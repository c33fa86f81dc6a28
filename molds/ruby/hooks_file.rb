# frozen_string_literal: true

module Refork
  # What a hooks file runs in: a method for each hook, and a clear error for anything else.
  class HooksFile
    # Pitchfork, Unicorn and Puma run these in a process that, here, runs no Ruby.
    MONITOR_HOOKS = %i[
      after_monitor_ready after_worker_exit after_worker_hard_timeout after_worker_boot after_worker_shutdown
      after_refork after_stopped on_stopped before_restart on_restart
    ].freeze
    # Unicorn's and Puma's names.
    RENAMED = {
      after_fork: :after_worker_fork, on_refork: :before_fork, before_refork: :before_fork,
      on_worker_fork: :before_fork, before_worker_fork: :before_fork,
      on_booted: :after_mold_fork, after_booted: :after_mold_fork,
      on_worker_boot: :after_worker_fork, before_worker_boot: :after_worker_fork,
      on_worker_shutdown: :before_worker_exit, before_worker_shutdown: :before_worker_exit
    }.freeze

    def initialize(hooks)
      @refork_hooks = hooks
    end

    def read(path)
      raise Error, "the hooks file #{path} does not exist" unless File.file?(path)

      @refork_reading = true
      # Evaluated from the top level, so that the file sees neither our constants nor our variables.
      evaluate = TOPLEVEL_BINDING.eval("proc { instance_eval(_1, _2) }")
      instance_exec(File.read(path, encoding: "BOM|UTF-8"), File.expand_path(path), &evaluate)
    ensure
      @refork_reading = false
    end

    Hooks::NAMES.each do |name|
      define_method(name) do |callable = nil, &block|
        block ||= callable.to_proc if callable in Proc | Method
        refork_reject("#{name} needs a block") unless block
        @refork_hooks.add(name, block)
      end
    end

    def inspect = "the hooks file"

    private

    def method_missing(name, *)
      return super unless @refork_reading

      refork_reject("there is no hook named #{name}. #{refork_advice(name)}")
    end

    def respond_to_missing?(*) = false

    def singleton_method_added(name)
      refork_reject("a hook is a block: write `#{name} do ... end`") if Hooks::NAMES.include?(name)
      super
    end

    def refork_advice(name)
      return "The monitor runs no Ruby: it logs that event instead." if MONITOR_HOOKS.include?(name)

      checker = DidYouMean::SpellChecker.new(dictionary: Hooks::NAMES) if defined?(DidYouMean::SpellChecker)
      nearest = RENAMED[name] || checker&.correct(name)&.first
      return "Did you mean #{nearest}?" if nearest

      "Settings go in refork.yml, and the hooks are #{Hooks::NAMES.join(", ")}."
    end

    def refork_reject(problem)
      raise Error, "#{Failure.frames(caller).first[/\A.*?:\d+/]}: #{problem}"
    end
  end
end
