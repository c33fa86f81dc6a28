# frozen_string_literal: true

module Refork
  # A task that waits in one of concurrent-ruby's timer sets: a ScheduledTask, or the next run of a TimerTask.
  class ConcurrentTimer
    @excuses = []
    @renewed = []

    class << self
      # Blocks by which other adapters say that a worker's forks do not need a timer.
      attr_reader :excuses
      # The folders of the libraries whose timers an adapter starts in each worker.
      attr_reader :renewed

      def pending(set)
        set.send(:synchronize) do
          next [] unless set.instance_variable_get(:@ruby_pid) == Process.pid

          set.instance_variable_get(:@queue).instance_variable_get(:@queue).compact.map { |task| new(task) }
        end
      end
    end

    def initialize(task)
      @task = task
      block = task.instance_variable_get(:@task)
      # A TimerTask schedules one of its own methods, as a lambda.
      return unless block.source_location&.first&.end_with?("/concurrent/timer_task.rb")

      @periodic = block.binding.receiver
    end

    def arguments = @task.instance_variable_get(:@args)
    def delay = @task.schedule_time - Concurrent.monotonic_time
    def origin = Origins.of(@periodic || @task)

    # The file of a TimerTask's block.
    def source
      runner = @periodic&.instance_variable_get(:@task) || @periodic&.instance_variable_get(:@executor)
      runner&.instance_variable_get(:@task)&.source_location&.first
    end

    # Whether a fork would miss it. The boot's keep the first mold, and each worker's hooks start their own.
    def missed?
      return false if @periodic && !@periodic.running?
      return false if self.class.renewed.any? { |folder| source&.include?(folder) }
      return true unless Origins.worker

      (origin.nil? || origin.serving?) && self.class.excuses.none? { |excuse| excuse.call(self) }
    end
  end
end
