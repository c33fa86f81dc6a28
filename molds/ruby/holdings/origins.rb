# frozen_string_literal: true

module Refork
  # Records an Origin whenever the app starts a thread or a process, or opens a socket, a pipe or a Tempfile.
  # A request that does none of these pays nothing.
  module Origins
    # The frames between the app's call and `capture`.
    RECORDERS = %w[
      (refork)/wrapper.rb (refork)/holdings/origins.rb (refork)/adapters/ (refork)/exit/tempfiles.rb
      (refork)/fork/app_forks.rb (refork)/state/ <internal:
    ].freeze
    # How many children are remembered before those that have ended are forgotten.
    CHILDREN = 64
    MOST_PLACES = 256

    @children = {}
    @thread_places = []

    class << self
      # The worker, from when it serves.
      attr_accessor :worker
      # By pid.
      attr_reader :children
      # Of the threads that this process has started.
      attr_reader :thread_places

      def watch(*app_files)
        folders = [Dir.pwd, *app_files.compact.map { |path| File.dirname(File.expand_path(path)) }]
        folders |= folders.select { |path| File.exist?(path) }.map { |path| File.realpath(path) }
        Origin.roots = folders.map { |path| File.join(path, "") }
        watch_threads_and_children
        watch_descriptors
      end

      def of(thing) = thing.instance_variable_get(:@refork_origin)

      # A thread that an extension started has no origin.
      def place(thread)
        place = of(thread)&.place
        place.nil? || place.empty? ? thread.to_s.sub("@#{thread.name}", "")[/\A\S+ (.+:\d+) /, 1] : place
      end

      # The origin of what the caller of a wrapped method is making.
      def capture
        return unless Refork.main_ractor?

        frames = caller_locations.drop_while { |frame| frame.path&.start_with?(*RECORDERS) }
        frames.clear if frames.first&.path&.start_with?("(refork)/")
        Origin.new(frames, worker&.current_request, of(Thread.current), serving: !worker.nil?)
      end

      def note_io(io) = note_ios([io], capture)

      def note_child(pid, origin)
        forget_ended_children if @children.size >= CHILDREN
        @children[pid] = origin
      end

      def forget
        @children.clear
        @thread_places = []
        @worker = nil
      end

      # The rest are handlers for Wrapper.

      # Before the thread runs, since it may start another at once.
      def new_thread(thread, _arguments, block)
        note_thread(thread, capture, block)
        yield
      end

      def started_thread(_class, _arguments, block)
        origin = capture
        yield.tap { |thread| note_thread(thread, origin, block) }
      end

      def spawned(receiver, arguments, block, &)
        RemovingCommands.run(receiver, arguments, block, &).tap do |pid|
          capture&.then { |origin| note_child(pid, origin) }
        end
      end

      # For a method whose receiver is the thing.
      def used(thing, *)
        yield.tap { note(thing, capture) }
      end

      # For a method that returns one IO or a pair. With a block, it has closed them by then.
      def opened(_receiver, _arguments, block)
        yield.tap { |result| note_ios([result].flatten.grep(IO), capture) unless block }
      end

      # An extension such as pg lends Ruby its socket. So does the mold, to look at anyone's.
      def borrowed(*)
        yield.tap { |io| capture&.then { |origin| note_ios([io], origin) unless origin.own? } }
      end

      def used_io(io, *)
        yield.tap { note_io(io) }
      end

      private

      def watch_threads_and_children
        Wrapper.around(Thread, %i[initialize], "Origins.new_thread")
        Wrapper.around(Thread.singleton_class, %i[start fork], "Origins.started_thread")
        [Process.singleton_class, Kernel.singleton_class, Kernel].each do |owner|
          Wrapper.around(owner, %i[spawn], "Origins.spawned")
        end
      end

      def watch_descriptors
        [TCPSocket, UNIXSocket, Socket].each do |type|
          Wrapper.around(type, %i[initialize], "Origins.used_io")
        end
        [UNIXSocket, Socket].each do |type|
          Wrapper.around(type.singleton_class, %i[pair socketpair], "Origins.opened")
        end
        Wrapper.around(BasicSocket.singleton_class, %i[for_fd], "Origins.borrowed")
        Wrapper.around(IO.singleton_class, %i[pipe popen], "Origins.opened")
        Wrapper.around(File, %i[flock], "Origins.used_io")
      end

      # Over a copy, since another thread may add one meanwhile.
      def forget_ended_children
        ended = @children.keys.reject { |pid| File.exist?("/proc/#{pid}") }
        ended.each { |pid| @children.delete(pid) }
      end

      def note(thing, origin)
        thing.instance_variable_set(:@refork_origin, origin) if origin && !thing.frozen?
      end

      def note_thread(thread, origin, block)
        origin&.block = block
        @thread_places |= [origin.place] if origin && @thread_places.size < MOST_PLACES
        note(thread, origin)
      end

      def note_ios(ios, origin)
        return unless origin

        origin.thread = Thread.current
        ios.each do |io|
          # The second is the other pipe of a two-way `popen`.
          [io, io.instance_variable_get(:@tied_io_for_writing)].compact.each { |half| note(half, origin) }
          note_child(io.pid, origin) if !io.closed? && io.pid
        end
      end
    end
  end
end
