# frozen_string_literal: true

module Refork
  # Gives a fork its own files and datagram sockets, as the monitor lists them.
  module Separation
    F_GETFL = 3
    F_SETSIG = 10
    F_GETSIG = 11
    # A worker may open a file again under the same number, so a mold's are marked on the open file itself.
    # The mark is the signal for I/O events, set to what it is by default.
    MARK = Signal.list.fetch("IO")
    KEPT_FLAGS = File::WRONLY | File::RDWR | File::APPEND | File::NONBLOCK | File::SYNC

    class << self
      # Marks what a mold has opened, which its forks share as under plain preforking.
      def share(numbers)
        each_listable { |io| io.fcntl(F_SETSIG, MARK) if numbers.include?(io.fileno) }
      end

      # Tells which descriptors are shared or paired, which the monitor cannot see.
      def report
        each_listable do |io|
          kind = "paired" if io.stat.socket? && DatagramSocket.at(io.fileno)&.paired?
          kind = "shared" if io.fcntl(F_GETSIG) == MARK
          Orders.report("holding", kind:, id: io.fileno) if kind
        end
      end

      # In the process between two forks. Its parent is waiting, and would lose its `fcntl` locks on a file if
      # it closed a copy itself. Yields each error.
      def apply(listed)
        copies = {}
        still_open(listed).each do |treatment, number, inode|
          next renew(number) if treatment == "renew"

          reopen(number, treatment == "copy" ? (copies[inode] ||= copy(number)).fileno : number)
        rescue SystemCallError => e
          yield Error.new("a fork cannot have its own #{File.readlink(link(number))}: #{e.message}")
        end
        copies.each_value(&:close)
      end

      private

      def link(number) = "/proc/self/fd/#{number}"

      def each_listable
        Descriptors.links.each do |number, target|
          next unless number > 2 && target.start_with?("/", "socket:")

          io = Descriptors.borrow(number)
          yield io if io.stat.file? || io.stat.directory? || io.stat.socket?
        rescue ArgumentError, SystemCallError
          # It is Ruby's own, or has been closed.
          next
        end
      end

      def still_open(listed)
        listed.to_s.split(",").filter_map do |entry|
          treatment, number, inode = entry.split(":")
          [treatment, number.to_i, inode] if File.stat(link(number)).ino == inode.to_i
        rescue Errno::ENOENT
          next
        end
      end

      def copy(number)
        path = File.readlink(link(number))
        folder = File.dirname(path)
        folder = Dir.tmpdir if path.start_with?("/memfd:") || !File.writable?(folder)
        Tempfile.create("refork", folder).tap do |copy|
          File.unlink(copy.path)
          IO.copy_stream(link(number), copy)
          copy.flush
        end
      end

      def reopen(number, source)
        shared = Descriptors.borrow(number)
        File.open(link(source), shared.fcntl(F_GETFL) & KEPT_FLAGS) do |own|
          own.sysseek(shared.sysseek(0, IO::SEEK_CUR))
          Descriptors.replace(number, own)
        end
      end

      def renew(number)
        own = DatagramSocket.at(number).renew
        Descriptors.replace(number, own)
      rescue Errno::ENOENT, Errno::ECONNREFUSED
        # Its peer has gone, so it mixes up no answers.
        nil
      ensure
        own&.close
      end
    end
  end
end
