# frozen_string_literal: true

module Refork
  # The process's open descriptors, whichever library or extension opened them.
  module Descriptors
    class << self
      # What each one leads to, such as a path or `socket:[1234]`, by number.
      def links
        Dir.children("/proc/self/fd").each_with_object({}) do |name, links|
          links[name.to_i] = File.readlink("/proc/self/fd/#{name}")
        rescue Errno::ENOENT
          # It has been closed, as the one that listed them has.
          next
        end
      end

      # An IO for a descriptor that someone else owns.
      def borrow(number) = IO.for_fd(number, autoclose: false)

      def borrow_socket(number) = Socket.for_fd(number).tap { |socket| socket.autoclose = false }

      # Those of Ruby's timer and scheduler, which it makes anew in a fork.
      def reserved
        links.select { |_, link| link.start_with?("anon_inode:", "pipe:") }.keys.select do |number|
          borrow(number) && false
        rescue ArgumentError
          true
        rescue SystemCallError
          false
        end
      end

      # As `dup2` does, but the descriptor stays as open or closed to `exec` as it was.
      def replace(number, io)
        target = borrow(number)
        close_on_exec = target.close_on_exec?
        target.reopen(io)
        target.close_on_exec = close_on_exec
      end

      # The open IO objects. This walks the heap.
      def ios
        ObjectSpace.each_object(IO).reject do |io|
          io.closed?
        rescue IOError
          # It was never initialized.
          true
        end
      end
    end
  end
end
