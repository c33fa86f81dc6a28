# frozen_string_literal: true

module Refork
  # Which threads their libraries start again in a fork, and which have work in hand.
  module Revivals
    MOST_AWAITED = 64

    # By the place of each thread that a fork should get back: the checks that lead to it.
    @awaited = {}

    class << self
      def facts(found, threads, promoting:)
        queues = found.select { |variable| Buffers.queue?(variable.value) && !variable.word.empty? }
        working = threads.select { |thread| work?(thread, queues) }
        absences(threads) + threads.filter_map { |thread| revival(thread, promoting) } +
          working.map { |thread| { kind: "work", id: thread.native_thread_id } }
      end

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

      # It waits on a queue for its work, and is not waiting now.
      def work?(thread, queues)
        waits = Callbacks.of_thread(thread).product(queues).any? do |task, queue|
          Callbacks.has?(task, /#{Source.name(queue.word)}\.(?:pop|shift|deq)\b(?!\(true)/, queue)
        end
        waits && !%w[pop shift deq].include?(thread.backtrace_locations(0, 1)&.first&.base_label)
      end
    end
  end
end
