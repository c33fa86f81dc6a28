# frozen_string_literal: true

module Refork
  # Keeps exit handlers and finalizers from removing a file or signalling a process that dates from before
  # this process's last fork, since others hold it too. The monitor does it when the lineage ends.
  module Cleanup
    @forks = 0
    @spared = [].freeze

    class << self
      # Grows at each fork, on both sides.
      attr_reader :forks

      def watch
        Wrapper.around(File.singleton_class, %i[unlink delete], "Cleanup.unlink")
        Wrapper.around(Dir.singleton_class, %i[rmdir unlink delete], "Cleanup.rmdir")
        [FileUtils, FileUtils.singleton_class].each do |owner|
          Wrapper.around(owner, %i[remove_entry remove_entry_secure], "Cleanup.remove_tree")
        end
        Wrapper.around(Process.singleton_class, %i[kill], "Cleanup.kill")
      end

      def note_fork(child: false)
        @forks += 1
        @child = child
        @time = Process.clock_gettime(Process::CLOCK_REALTIME)
        @ticks = Process.clock_gettime(Process::CLOCK_BOOTTIME, :millisecond) / 10
      end

      def begin_exit
        @exiting = true
        RemovingCommands.watch
      end

      # Turns the guards on or off for the block.
      def guard(on)
        outer = Thread.current[:refork_cleanup]
        Thread.current[:refork_cleanup] = on
        yield
      ensure
        Thread.current[:refork_cleanup] = outer
      end

      # Has the monitor remove the path later, if this process may not.
      def spare(path, tree:) = spares?(path) && defer_removal(path, tree:) { |stat| tree || !stat.directory? }

      # The rest are handlers for Wrapper.

      def unlink(_receiver, paths, _block)
        return yield unless paths.any? { |path| spares?(path) }

        count = paths.size
        paths.reject! { |path| spare(path, tree: false) }
        yield
        count
      end

      def rmdir(_receiver, (path), _block)
        spares?(path) && defer_removal(path, &:directory?) ? 0 : yield
      end

      def remove_tree(_receiver, (path), _block, &)
        return yield unless spares?(path)

        guard(false, &) unless defer_removal(path, tree: true) { true }
      end

      def kill(_receiver, arguments, _block)
        return yield unless guarded? && (signal = number_of(arguments.first))&.nonzero?

        name, *pids = arguments
        left = pids.reject { |pid| defer_signal(signal.negative? ? -pid : pid, signal.abs) }
        arguments.replace([name, *left])
        yield if left.any? || pids.empty?
        pids.size
      end

      # A handler that waits for the child that it takes for killed would never return.
      def wait(_receiver, (pid), _block) = @spared.include?(pid) ? pid : yield
      def wait2(_receiver, (pid), _block) = @spared.include?(pid) ? [pid, Process.last_status] : yield

      private

      def spares?(path) = guarded? || (Paths.in_others_memory?(path) && !Signals.foreign?)

      def guarded?
        on = Thread.current[:refork_cleanup]
        (on.nil? ? @exiting : on) && @forks.positive? && !Signals.foreign?
      end

      def defer_removal(path, tree: false)
        stat = File.lstat(path)
        return false unless yield(stat) && old_file?(path, stat)

        Orders.report("remove", path: File.absolute_path(path), inode: stat.ino,
                                tree: tree && stat.directory?)
        true
      rescue SystemCallError
        # The call itself will say what is wrong.
        false
      end

      def old_file?(path, stat)
        (stat.symlink? ? stat.mtime : File.birthtime(path)).to_f <= @time
      rescue NotImplementedError
        true
      end

      def defer_signal(pid, signal)
        return false unless old_process?(pid)

        Orders.report("kill", pid:, signal:)
        watch_waits if @spared.empty?
        @spared = [*@spared, pid].freeze
        true
      end

      # A group is as old as its leader.
      def old_process?(pid)
        return false if [0, -1, Process.pid, -Process.getpgrp].include?(pid)
        return pid.negative? unless (process = ProcessInfo.read(pid.abs))

        # The clock is too coarse for a child that a hook started right after the fork.
        process.started <= @ticks && !(@child && process.parent == Process.pid)
      end

      def watch_waits
        Wrapper.around(Process.singleton_class, %i[wait waitpid], "Cleanup.wait")
        Wrapper.around(Process.singleton_class, %i[wait2 waitpid2], "Cleanup.wait2")
      end

      # Negative for a group.
      def number_of(signal)
        return signal if signal.is_a?(Integer)

        number = Signal.list[signal.to_s.sub(/\A-?(?:SIG)?/, "")]
        number && (signal.to_s.start_with?("-") ? -number : number)
      end
    end
  end
end
