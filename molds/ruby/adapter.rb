# frozen_string_literal: true

module Refork
  # What to do about one library around a fork. Each file in adapters/ holds one subclass:
  #
  #   class CacheAdapter < Adapter
  #     library "cache", version: "Cache::VERSION", understands: "2.1"..."4"
  #     tracks "Cache::Client"
  #
  #     def before_fork = each("Cache::Client", &:close)
  #     def judge = mark(threads("/cache/reaper.rb"), :safe)
  #   end
  #
  # But for `before_load`, its callbacks run only once the app has loaded a version that it understands.
  # If one raises, that is logged once, and what the adapter calls safe does not count. These files are
  # evaluated before the rest of the mold and before the app, so a class body may name neither.
  class Adapter
    class << self
      attr_reader :library_name, :version_constant, :understood

      def tracked = @tracked || []

      private

      # `version` names a constant, which also shows that the library is loaded. If it does not hold the
      # version's text, override `#version`. `understands` is a range, and every version if left out.
      def library(name, version:, understands: nil)
        @library_name = name
        @version_constant = version
        @understood = understands
        Adapters.add(new)
      end

      # The classes that `each` is asked for, so that one walk of the heap finds them all.
      def tracks(*class_names)
        @tracked = class_names
      end
    end

    def name = self.class.library_name
    def loaded? = !loaded(self.class.version_constant).nil?
    def version = loaded(self.class.version_constant)

    def understands?
      range = self.class.understood or return true

      found = numbers(version)
      (found <=> numbers(range.begin)) >= 0 && (found <=> numbers(range.end)).negative?
    end

    # Before Bundler and the app load, whether or not the app has the library.
    def before_load; end

    # Once, before any callback below: when the app has loaded, or at the first event after a later `require`.
    def after_load; end

    # In a worker that prepares to fork, and once in each mold as it settles. The app's hook has run.
    def before_fork; end

    # In that worker, before it serves again, whether or not it forked.
    def after_fork_in_parent; end

    # In a mold that a worker has forked, before `after_mold_fork`. `before_fork` follows.
    def in_new_mold; end

    # In a new worker, service worker or job process, before its hooks.
    def in_new_worker(identity); end

    # At the end of the boot: why a fork could not run that Program as it would run alone, or nil.
    def against_job(program); end

    # In a fork that is about to run it, after `in_new_worker`.
    def in_job(program); end

    # In a new worker that runs its requests on fibers, before `in_new_worker`.
    def in_fiber_worker; end

    # In a mold, when a process of the app has ended in whatever way.
    def gone(pid); end

    # In a worker or service worker that exits, after its background work and before the exit handlers.
    def before_exit; end

    # Calls `mark` and `mark_state`: after `before_fork`, and repeatedly while an exit waits for threads.
    def judge; end

    # The same for a library that others build on: any mark from a `judge` comes first.
    def judge_rest; end

    # The background work that an exit must wait for, such as "2 jobs", or nil. It is asked repeatedly.
    def work; end

    # That part of its `work` which may take long, and keeps a worker in its place at a refork.
    def jobs; end

    # The threads that have nothing to finish, though a fork may lose them. An exit gives them no grace.
    def idle_threads = []

    # The objects whose locks another thread may hold, since the new mold forgets them.
    def forgotten_lockers = []

    private

    def loaded(constant) = Adapters.loaded(constant)

    # Yields each instance of a tracked class. An error skips it: it may have failed to initialize.
    def each(class_name)
      Adapters.instances(class_name).each do |instance|
        yield instance
      rescue StandardError => e
        Orders.report("log", level: "debug", message: "#{name}'s adapter skipped an object: #{e.message}")
      end
    end

    # The other live threads whose name or starting place includes the text or matches the Regexp.
    def threads(pattern)
      RubyThreads.others.select { |thread| "#{thread.name}\n#{Origins.place(thread)}"[pattern] }
    end

    # The same for the threads that only the kernel lists, by their names of at most 15 bytes.
    def native_threads(pattern) = NativeThreads.list.select { |thread| thread.name[pattern] }

    # In `judge`: the sockets and pipes that these threads opened.
    def opened_by(threads) = Adapters.ios.select { |io| threads.include?(Origins.of(io)&.thread) }

    # Takes a Thread, a native thread, an IO, a descriptor's number or a file's path, or an array of these.
    # The verdict is :safe, :passing or :unsafe, or nil to give only the library's name and advice.
    def mark(things, verdict, advice: nil, **origin)
      return if verdict == :safe && Adapters.doubted?(self)

      fields = { verdict:, library: name, advice:, **origin.compact }
      [things].flatten.compact.each { |thing| Adapters.verdicts.add(thing, **fields) }
    end

    # For a state that /proc does not show, in a few words.
    def mark_state(state, verdict, advice: nil, **origin)
      Adapters.verdicts.add_state(name: state, verdict:, library: name, advice:, **origin)
    end

    def numbers(version) = version.to_s[/\d+(?:\.\d+)*/].split(".").map(&:to_i)
  end
end
