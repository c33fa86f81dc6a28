# frozen_string_literal: true

module Refork
  # Which threads their libraries start again in a fork, and which have work in hand.
  module Revivals
    MOST_AWAITED = 64

    # By the place of each thread that a fork should get back: the checks that lead to it.
    @awaited = {}

    class << self
      def facts(found, threads, promoting:)
        working = consumers(found, threads).keys.reject { |thread| waiting?(thread) }
        absences(threads) + threads.filter_map { |thread| revival(thread, promoting) } +
          working.map { |thread| { kind: "work", id: thread.native_thread_id } }
      end

      # The threads that wait on queues for their work, each with those queues.
      def consumers(found, threads)
        queues = found.select { |variable| Buffers.queue?(variable.value) && !variable.word.empty? }
        own = threads.to_h do |thread|
          [thread, queues.select { |queue| consumes?(thread, queue) }.map(&:value)]
        end
        own.reject { |_, its| its.empty? }
      end

      def waiting?(thread) = %w[pop shift deq].include?(thread.backtrace_locations(0, 1)&.first&.base_label)

      private

      def revival(thread, promoting)
        return if (checks = Asks.checks_before(Origins.of(thread))).empty?

        @awaited[Origins.place(thread)] = checks if promoting && @awaited.size < MOST_AWAITED
        { kind: "revival", id: thread.native_thread_id }
      end

      def absences(threads)
        return [] if @awaited.empty?

        (Origins.thread_places + threads.map { Origins.place(_1) }).each { |place| @awaited.delete(place) }
        absent = @awaited.select { |_, checks| checks.all? { |it| it.asked > it.asked_before_fork + 1 } }.keys
        absent.each { |place| @awaited.delete(place) }.map { |place| { kind: "absence", id: place } }
      end

      def consumes?(thread, queue)
        wait = /#{Source.name(queue.word)}\.(?:pop|shift|deq)\b(?!\(true)/
        Callbacks.of_thread(thread).any? { |task| Callbacks.has?(task, wait, queue) }
      end
    end
  end
end
