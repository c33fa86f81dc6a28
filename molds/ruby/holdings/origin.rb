# frozen_string_literal: true

module Refork
  # How a thread, a descriptor or a child process came to be. Its stack is read only if it is reported.
  class Origin
    GEM = %r{.*/gems/([^/]+?)-(?:\d[^/]*|\h{12})/}
    # What a fiber scheduler puts between a library and its own calls.
    REACTOR = %r{/(?:async/(?:scheduler|reactor|task)|timers/\w+)\.rb\z}
    LONGEST_TRAIL = 16

    class << self
      # The directories of the app's own code.
      attr_accessor :roots

      def apps?(path)
        path.start_with?(*roots) && !GEM.match?(path) && !path.start_with?(RbConfig::CONFIG["rubylibdir"])
      end
    end

    # The method and the URI.
    attr_reader :request
    # Of a thread, its block. Of a descriptor, the thread that opened it.
    attr_accessor :block, :thread

    # `parent` is the origin of the running thread.
    def initialize(frames, request, parent, serving:)
      @frames = frames
      @request = request || parent&.request
      @parent_line = parent&.line unless request
      @serving = serving
    end

    # Whether a worker made it after its hooks had run.
    def serving? = @serving

    # Whether the mold itself made it.
    def own? = @frames.empty?

    def line = @line ||= (@frames.find { |frame| app?(frame) }&.then { |frame| at(frame) } || @parent_line)

    # The call that started a thread is outside whatever a library has put around `initialize`.
    def place
      is_wrapped = @frames.first&.base_label == "initialize"
      call = (@frames.find { |frame| frame.base_label == "new" } if is_wrapped) || @frames.first
      [call && at(call), block&.source_location&.first(2)&.join(":")].compact.uniq.join(" ")
    end

    # The innermost files and lines that led to it.
    def trail = @frames.first(LONGEST_TRAIL).map { |frame| [frame.path, frame.lineno] }

    # As the fields of a `holding` report.
    def to_h = { library:, line:, method: request&.first, path: request&.last&.b&.[](/[^?]*/) }

    private

    def at(frame) = "#{frame.path}:#{frame.lineno}"

    def app?(frame) = Origin.apps?(frame.absolute_path || frame.path.to_s)
    def standard?(path) = path.start_with?(RbConfig::CONFIG["rubylibdir"])

    # The innermost gem between the app and the call, or else the part of Ruby that the app called.
    def library
      paths = @frames.take_while { |frame| !app?(frame) }.filter_map(&:path).grep(%r{\A/}).grep_v(REACTOR)
      standard, others = paths.partition { |path| standard?(path) }
      path = others.first || standard.last
      path && (path[GEM, 1] || feature(path))
    end

    def feature(path)
      folders = $LOAD_PATH.map { |entry| "#{entry}/" }
      folder = folders.select { |entry| path.start_with?(entry) }.max_by(&:size)
      path.delete_prefix(folder)[%r{(?:net/)?[^/.]+}] if folder
    end
  end
end
