# frozen_string_literal: true

module Refork
  # Tells the monitor what only Ruby knows about the threads, descriptors and children that /proc shows.
  module Holdings
    # Once there has been a second Ractor, a walk of the heap finds only shareable objects.
    BLIND = {
      library: "Ruby", name: "started a Ractor, which hides the heap from refork", verdict: :unsafe,
      advice: "Send the paths that use a Ractor to a pool with `refork: {after: off}`."
    }.freeze

    class << self
      # `ios` are all of the process's open IO objects.
      def report(ios)
        verdicts = judge_threads(ios)
        add_descriptors(verdicts, ios)
        add_children(verdicts)
        verdicts.add_state(**BLIND) if Origins.worker && !ios.include?(Orders.io)
        verdicts.to_a.each { |fields| Orders.report("holding", **fields) }
      end

      # For `describe`: the threads, children and jobs that an exit would end.
      def report_work
        verdicts = Verdicts.new
        Adapters.with_one_walk do
          Adapters.run(:idle_threads).flatten.compact.each { |thread| verdicts.add(thread, verdict: :safe) }
          judge_threads([], verdicts)
          Adapters.run(:jobs).compact.each { |name| Orders.report("holding", kind: "job", name:) }
        end
        RubyThreads.others.each { |thread| add_activity(verdicts, thread) }
        add_children(verdicts)
        verdicts.to_a.each { |fields| Orders.report("holding", **fields) }
      end

      private

      # /proc shows a thread that waits for the interpreter as if it waited for work.
      def add_activity(verdicts, thread)
        is_running = thread.status == "run"
        if is_running && !thread.native_thread_id&.nonzero?
          Orders.report("holding", kind: "job", name: "a thread that is starting", verdict: :passing)
        end
        verdicts.add(thread, verdict: :passing) if is_running
        verdicts.add(thread, signs: "busy") if Origins.of(thread) && !thread.to_s.end_with?("sleep_forever>")
      end

      def judge_threads(ios, verdicts = Verdicts.new)
        NativeThreads.harmless.each { |task| verdicts.add(task, verdict: :safe) }
        RubyThreads.others.each do |thread|
          verdicts.add(thread, verdict: :safe) if RubyThreads.harmless?(thread)
        end
        Adapters.judge(verdicts, ios)
        add_threads(verdicts)
        verdicts
      end

      def add_threads(verdicts)
        RubyThreads.others.each do |thread|
          place = Origins.place(thread)
          name = thread.name || File.basename(place.to_s[/.+?:\d+/] || "unnamed")
          verdicts.add(thread, name:, place:, serial: thread.object_id, **Origins.of(thread).to_h)
        end
        NativeThreads.list.each { |task| verdicts.add(task, name: task.name) }
      end

      def add_descriptors(verdicts, ios)
        Descriptors.reserved.each { |number| verdicts.add(number, verdict: :safe) }
        ios.each do |io|
          next unless (origin = Origins.of(io))
          # A hijacked socket, which the child closes.
          next verdicts.add(io, verdict: :safe) if origin.own?

          verdicts.add(io, verdict: :passing) if io.is_a?(BasicSocket) && in_background?(origin, verdicts)
          verdicts.add(io, **origin.to_h)
          verdicts.add(io.path, **origin.to_h) if io.is_a?(File)
        rescue IOError
          # Another thread has closed it.
          next
        end
      end

      # A thread that is no obstacle itself connects to send or to poll, and soon hangs up.
      def in_background?(origin, verdicts) = origin.thread&.alive? && verdicts.safe?(origin.thread)

      def add_children(verdicts)
        Origins.children.to_a.each do |pid, origin|
          next unless ProcessInfo.read(pid)&.parent == Process.pid

          verdicts.add_child(pid, name: ProcessInfo.command(pid), **origin.to_h)
        end
      end
    end
  end
end
