# frozen_string_literal: true

module Refork
  # Gives a fork its own position in each regular file, its own copy of each unlinked one and its own datagram
  # sockets, as if it had opened them itself. What the boot opened stays shared, as under preforking.
  class Separation
    F_GETFL = 3
    F_SETSIG = 10
    F_GETSIG = 11
    # A worker may open a file again under the same number, so the boot's are marked on the open file itself.
    # The mark is the signal for I/O events, set to what it is by default.
    MARK = Signal.list.fetch("IO")
    ACCESS = File::WRONLY | File::RDWR
    KEPT_FLAGS = ACCESS | File::APPEND | File::NONBLOCK | File::SYNC

    OpenFile = Struct.new(:number, :link, :stat, :flags, :position) do
      def path = "/proc/self/fd/#{number}"
      def identity = [stat.dev, stat.ino]
      def reads? = flags & ACCESS != File::WRONLY
      def writes? = flags.anybits?(ACCESS)
      def reopens? = (!reads? || File.readable?(path)) && (!writes? || File.writable?(path))
    end

    class << self
      # Leaves these descriptors shared in every later fork.
      def share(numbers)
        numbers.each do |number|
          io = Descriptors.borrow(number)
          io.fcntl(F_SETSIG, MARK) if io.stat.file? || io.stat.socket?
        rescue ArgumentError, SystemCallError
          # It is Ruby's own, or has been closed.
          next
        end
      end
    end

    def initialize
      @files = []
      @sockets = []
      @copies = {}
      Descriptors.links.each { |number, link| look_at(number, link) if number > 2 }
    end

    # Those that a fork cannot have its own of, in a few words by descriptor.
    def impossible
      files = @files.reject(&:reopens?).to_h do |file|
        [file.number, "#{file.link} open, and cannot open it again"]
      end
      sockets = @sockets.reject(&:renewable?).to_h do |socket|
        [socket.number, "a named or paired datagram socket"]
      end
      files.merge(sockets)
    end

    # In the parent, which may write again as soon as it has forked.
    def prepare
      @files.select { |file| file.stat.nlink.zero? }.group_by(&:identity).each do |identity, files|
        source = files.find(&:reads?)
        @copies[identity] = copy(source) if source && files.any?(&:writes?)
      end
    end

    # In the child, because closing a second descriptor of a file would cost the parent its `fcntl` locks.
    def apply
      @files.each { |file| separate(file.number) { reopen(file) } }
      @sockets.select(&:renewable?).each { |socket| separate(socket.number) { socket.renew } }
      close
    end

    def close = @copies.each_value(&:close)

    private

    def look_at(number, link)
      return unless link.start_with?("/", "socket:")

      io = Descriptors.borrow(number)
      return if io.fcntl(F_GETSIG) == MARK

      if io.stat.file?
        @files << OpenFile.new(number, link, io.stat, io.fcntl(F_GETFL), io.sysseek(0, IO::SEEK_CUR))
      elsif io.stat.socket?
        DatagramSocket.at(number)&.then { |socket| @sockets << socket }
      end
    rescue SystemCallError
      # It has just been closed, or has no position.
      nil
    end

    def copy(file)
      folder = File.dirname(file.link)
      folder = Dir.tmpdir if file.link.start_with?("/memfd:") || !File.writable?(folder)
      Tempfile.create("refork", folder).tap do |copy|
        File.unlink(copy.path)
        IO.copy_stream(Descriptors.borrow(file.number), copy, file.stat.size, 0)
        copy.flush
      end
    end

    def reopen(file)
      now = File.stat(file.path)
      # Another thread closed it before the fork, and something else has its number.
      return unless file.identity == [now.dev, now.ino]

      copy = @copies[file.identity]
      path = copy ? "/proc/self/fd/#{copy.fileno}" : file.path
      File.new(path, file.flags & KEPT_FLAGS).tap { |own| own.sysseek(file.position) }
    end

    def separate(number)
      own = yield
      Descriptors.replace(number, own) if own
    rescue Errno::ENOENT, Errno::EBADF
      # Another thread closed it before the fork, or a socket's peer has gone.
      nil
    rescue SystemCallError => e
      Orders.report("log", level: "warn",
                           message: "descriptor #{number} stays shared with a fork: #{e.message}")
    ensure
      own&.close
    end
  end
end
