# frozen_string_literal: true

Sentry.init do |config|
  config.dsn = ENV.fetch("SENTRY_DSN")
  config.release = "blog@1"
  config.server_name = "blog"
  config.breadcrumbs_logger = %i[active_support_logger http_logger]
  config.traces_sample_rate = 1.0
  # The SDK drops what meets a full queue or a stall of one second, under any server.
  config.background_worker_max_queue = 10_000
  config.transport.open_timeout = config.transport.timeout = 60
end
