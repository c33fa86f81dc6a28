# frozen_string_literal: true

module Refork
  # Whose code a file is: the :app's, a :library's, a :vouched library's that needs no watching,
  # the :runtime's, :plumbing that hands entropy on to its caller, or code :evaluated from a string.
  module Owners
    PLUMBING = %r{\A<internal:|/securerandom\.rb\z|/random/formatter\.rb\z}
    # These renew what they keep for one process, by themselves or through their adapters.
    NAMES = %w[
      action_?(?:cable|pack|view|controller|dispatch) active_?(?:job|model|record|support) async aws-sdk-core
      bootsnap bson bundler bunny concurrent concurrent-ruby connection_pool dalli ethon excon ffi grpc http
      httpclient httpx i18n logger mongo net-http net-http-persistent prometheus-client-mmap
      prometheus/client rack rack-session rack-timeout rails railties redis redis[-_]client
      rubygems seahorse sentry sentry-ruby sequel sidekiq sqlite3 statsd statsd-ruby tempfile timeout
      tmpdir typhoeus zeitwerk
      bugsnag datadog dogstatsd-ruby flipper good_job honeybadger launchdarkly-server-sdk ld-eventsource
      ldclient-rb new_relic newrelic_rpm opentelemetry(?:-[a-z]+)* prometheus-client scout_apm
      statsd-instrument
    ].join("|")
    VOUCHED = %r{/gems/(?:#{NAMES})-\d|/(?:vendor_ruby|site_ruby|lib)/(?:#{NAMES})(?:/|\.rb\z)}

    @known = {}

    class << self
      def of(path)
        @known[path] || classify(path.to_s).tap do |it|
          @known[path] = it unless it == :evaluated
        end
      end

      # Whether its variables are looked at.
      def watched?(path) = %i[app library].include?(of(path))

      private

      def classify(path)
        return :plumbing if PLUMBING.match?(path)
        return :runtime if path.start_with?("(refork)/", RbConfig::CONFIG["rubylibdir"])
        return :evaluated unless File.file?(path)
        return :app if Origin.apps?(File.expand_path(path))

        VOUCHED.match?(path) ? :vouched : :library
      end
    end
  end
end
