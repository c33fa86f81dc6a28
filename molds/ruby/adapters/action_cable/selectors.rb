# frozen_string_literal: true

module Refork
  # Learns the descriptors that each of nio4r's selectors opens in native code: an epoll and a pipe.
  module Selectors
    KINDS = /\A(?:pipe:|anon_inode:\[eventpoll\])/

    class << self
      def watch
        require "nio"
        Wrapper.around(::NIO::Selector, %i[initialize], "Selectors.made")
      end

      def descriptors(selector)
        selector.instance_variable_get(:@refork_descriptors) unless selector.nil? || selector.closed?
      end

      def made(selector, *)
        before = Descriptors.links
        result = yield
        gained = Descriptors.links.select { |number, link| before[number] != link && KINDS.match?(link) }
        # With more, another thread has opened some, and none is vouched for.
        selector.instance_variable_set(:@refork_descriptors, gained.keys) if gained.size <= 3
        result
      end
    end
  end
end
