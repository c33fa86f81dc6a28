# frozen_string_literal: true

module Refork
  # A fork empties concurrent-ruby's executors and timer sets, which start new threads at their next use. So
  # an idle thread is safe, but a running task would never end there, and a timer would never fire.
  class ConcurrentRubyAdapter < Adapter
    POOL = "Concurrent::RubyThreadPoolExecutor"
    TIMER_SET = "Concurrent::TimerSet"
    THREADS = %r{/concurrent/executor/ruby_thread_pool_executor\.rb:}
    ADVICE = "Start this timer in `after_worker_fork`, or in the service worker."

    library "concurrent-ruby", version: "Concurrent::VERSION", understands: "1.1"..."2"
    tracks POOL, TIMER_SET

    # Its parts can be required one by one, and some leave the version out.
    def loaded? = !loaded(POOL).nil?
    def version = super || Gem.loaded_specs["concurrent-ruby"]&.version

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

      # A TimerTask goes back and forth between its set and a pool, and must be caught in one of them.
      each(TIMER_SET) { |set| judge_timers(set) }
      pools = []
      each(POOL) { |executor| pools << ConcurrentPool.new(executor) }
      each(TIMER_SET) { |set| judge_timers(set) || mark(thread_of(set), :safe) }
      mark(pools.map(&:idle_threads), :safe)
      mark(pools.map(&:threads), :passing)
    end

    private

    def thread_of(set) = ConcurrentPool.new(set.instance_variable_get(:@timer_executor)).threads

    def judge_timers(set)
      timer = ConcurrentTimer.pending(set).find(&:missed?)
      mark(thread_of(set), :unsafe, advice: ADVICE, **timer.origin.to_h) if timer
    end
  end
end
