# frozen_string_literal: true

module Refork
  # The temporary files and directories that requests have made. A fork has the same names.
  module Paths
    MOST = 512
    MOST_ENTRIES = 256

    Made = Struct.new(:time, :origin)

    @made = {}
    @notes = 0
    # By the line that makes them: the first request to do so, or nil once there has been a second.
    @makers = {}
    # Those that the app's variables hold: in this worker, and in other processes too.
    @held = []
    @shared = [].freeze

    class << self
      def watch = Wrapper.around(Dir::Tmpname.singleton_class, %i[create], "Paths.made")
      def forget_parents = @made.clear
      def made?(path) = @made.key?(path) || @shared.include?(path)

      def made(*)
        yield.tap do |path|
          request = Refork.main_ractor? && Origins.worker&.current_request_id
          note(File.expand_path(path), request) if request
        end
      end

      def facts(found)
        forget_removed
        @held = @made.empty? ? [] : @made.keys & found.filter_map { |variable| text_of(variable.value) }
        @made.to_a.map do |path, made|
          signs = "usual" unless @makers[made.origin.line]
          times = { made: millis_since(made.time), written: millis_since(last_write(path)) }
          { **made.origin.to_h, kind: "path", id: path, signs:, **times }
        end
      end

      # A worker is about to fork.
      def share
        return if @held.empty?

        @shared = (@shared | @held).select { |path| File.exist?(path) }.first(2 * MOST).freeze
        @held = []
      end

      # Any other may be a job that waits for whichever worker comes, and must really go.
      def in_others_memory?(path) = Refork.main_ractor? && @shared.any? && @shared.include?(text_of(path))

      private

      def note(path, request)
        forget_removed if ((@notes += 1) % MOST).zero?
        return if @made.size >= 2 * MOST

        origin = Origins.capture
        @made[path] = Made.new(Time.now, origin)
        @makers[origin.line] = (request if @makers.fetch(origin.line, request) == request)
      end

      def forget_removed = @made.keys.reject { |path| File.exist?(path) }.each { |path| @made.delete(path) }
      def millis_since(time) = ((Time.now - time) * 1000).round.clamp(0..)

      def text_of(value)
        case value
        when String then value
        when @pathname ||= Adapters.loaded("Pathname") then value&.to_s
        end
      end

      def last_write(path)
        paths = [path]
        times = []
        paths.each do |each|
          times << (stat = File.lstat(each)).mtime
          next unless stat.directory? && paths.size < MOST_ENTRIES

          paths.concat(Dir.each_child(each).first(MOST_ENTRIES).map { |name| File.join(each, name) })
        rescue SystemCallError
          next
        end
        times.max || Time.at(0)
      end
    end
  end
end
