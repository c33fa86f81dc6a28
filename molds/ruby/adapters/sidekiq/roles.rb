# frozen_string_literal: true

module Refork
  # Turns a process in which Sidekiq was configured as a client into one that is configured as its server.
  module SidekiqRoles
    # Sidekiq's command has read its options by then, as it would have before the app loaded.
    module AfterBoot
      def boot_application = super.tap { SidekiqRoles.run_server_blocks }
    end

    HANDLERS = { configure_server: :for_server, configure_client: :for_client, server?: :asked }.freeze

    @server_blocks = []
    @undoings = []

    class << self
      # Where anything else has asked `Sidekiq.server?`.
      attr_reader :asked_at

      def watch(sidekiq)
        @sidekiq = sidekiq
        HANDLERS.each do |name, handler|
          Wrapper.around(sidekiq.singleton_class, [name], "SidekiqRoles.#{handler}")
        end
      end

      def become_server
        @undoings.reverse_each(&:call)
        # A pool that requests have made is sized for a client.
        [config, *(config.capsules.values if config.respond_to?(:capsules))].each do |owner|
          owner.instance_variable_set(:@redis, nil)
        end
        require "sidekiq/cli"
        ::Sidekiq::CLI.prepend(AfterBoot)
      end

      def run_server_blocks = @server_blocks.each { |block| block.call(config) }

      # The rest are handlers for Wrapper.

      def for_server(_sidekiq, _arguments, block, &)
        @server_blocks << block unless defined?(::Sidekiq::CLI)
        configuring(&)
      end

      def for_client(*, &)
        before = settings.transform_values(&:dup)
        configuring(&).tap { note_changes(before) }
      end

      def asked(*)
        @asked_at ||= caller_locations(2, 1).first.then { "#{_1.path}:#{_1.lineno}" } unless @configuring
        yield
      end

      private

      def config = @sidekiq.respond_to?(:default_configuration) ? @sidekiq.default_configuration : @sidekiq

      def configuring
        outer = @configuring
        @configuring = true
        yield
      ensure
        @configuring = outer
      end

      def settings
        {
          options: config.instance_variable_get(:@options) || config.options,
          redis: config.instance_variable_get(:@redis_config) || {},
          middleware: config.client_middleware.entries
        }
      end

      def note_changes(before)
        added = settings[:middleware] - before[:middleware]
        @undoings << -> { settings[:middleware].reject! { added.include?(_1) } }
        %i[options redis].each do |name|
          old = before[name]
          keys = settings[name].reject { |key, value| value == old[key] }.keys
          @undoings << -> { settings[name].then { _1.replace(_1.except(*keys).merge(old.slice(*keys))) } }
        end
      end
    end
  end
end
