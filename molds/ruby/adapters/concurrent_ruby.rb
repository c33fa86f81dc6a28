# frozen_string_literal: true

module Refork
  # A fork empties concurrent-ruby's executors and timer sets, which start new threads at their next use. So
  # an idle thread is safe, but a running task would never end there, and a timer would never fire.
  class ConcurrentRubyAdapter < Adapter
    POOL = "Concurrent::RubyThreadPoolExecutor"
    TIMER_SET = "Concurrent::TimerSet"
    THREADS = %r{/concurrent/executor/ruby_thread_pool_executor\.rb:}
    # Seconds to wait for running tasks, most of which are short.
    WAIT = 0.1
    ADVICE = "Start this timer in `after_worker_fork`, or in the service worker."

    library "concurrent-ruby", version: "Concurrent::VERSION", understands: "1.1"..."2"
    tracks POOL, TIMER_SET

    # Its parts can be required one by one, and some leave the version out.
    def loaded? = !loaded(POOL).nil?
    def version = super || (require("concurrent/version") && super)

    def after_load
      [loaded("Concurrent::TimerTask"), loaded("Concurrent::ScheduledTask")].compact.each do |type|
        Wrapper.around(type, %i[execute], "Origins.used")
      end
    end

    # By themselves they notice a fork by the pid, which a later generation may be given again.
    def in_new_mold
      [POOL, TIMER_SET].each { |type| each(type) { |executor| executor.send(:ns_reset_if_forked) } }
    end

    def judge_rest
      # Before 1.2 it collects thread-local variables, and a fork leaves that undone.
      mark(threads("/concurrent/atomic/ruby_thread_local_var.rb:"), :safe)
      return if threads(THREADS).empty?

      idle = busy = nil
      Refork.wait_until(WAIT) do
        idle, busy = look
        busy.empty?
      end
      busy.each { |thread| mark(thread, busy_verdict(thread)) }
      mark(idle, :safe)
      set_apart_from_the_boot unless Origins.worker
    end

    private

    # Marks the threads of timers that a fork would miss, and returns the pools' idle and busy threads.
    # A TimerTask goes back and forth between its set and a pool, and must be caught in one of them.
    def look
      each(TIMER_SET) { |set| judge_timers(set) }
      pools = []
      each(POOL) { |executor| pools << ConcurrentPool.new(executor) }
      busy = pools.flat_map(&:busy_threads)
      each(TIMER_SET) do |set|
        judge_timers(set)
        busy -= thread_of(set)
      end
      [pools.flat_map(&:threads) - busy, busy]
    end

    def judge_timers(set)
      timer = ConcurrentTimer.pending(set).find(&:missed?)
      mark(thread_of(set), :unsafe, advice: ADVICE, **timer.origin.to_h) if timer
    end

    def thread_of(set) = ConcurrentPool.new(set.instance_variable_get(:@timer_executor)).threads

    # The monitor would excuse a thread that a hook started, though its task may be a request's.
    def busy_verdict(thread) = Origins.of(thread)&.serving? ? :passing : :unsafe

    # It would also excuse a thread from the same place as one of the boot's, and all of these have one place.
    def set_apart_from_the_boot
      threads(THREADS).each { |thread| mark(thread, nil, place: "#{Origins.place(thread)} during the boot") }
    end
  end
end
