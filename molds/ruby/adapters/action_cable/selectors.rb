# frozen_string_literal: true

module Refork
  # Learns the descriptors that each of nio4r's selectors opens in native code: an epoll and a pipe.
  module Selectors
    KINDS = /\A(?:pipe:|anon_inode:\[eventpoll\])/

    class << self
      def watch
        require "nio"
        Wrapper.around(::NIO::Selector.singleton_class, %i[new], "Selectors.made")
      end

      # Asking the selector whether it is closed would wait for the thread that is selecting.
      def descriptors(selector)
        opened = selector&.instance_variable_get(:@refork_descriptors)
        opened.keys if opened && opened <= Descriptors.links
      end

      def made(*)
        before = Descriptors.links
        selector = yield
        gained = Descriptors.links.select { |number, link| before[number] != link && KINDS.match?(link) }
        # With more, another thread has opened some, and none is vouched for.
        selector.instance_variable_set(:@refork_descriptors, gained) if gained.size <= 3
        selector
      end
    end
  end
end
