# For an image from examples/docker/Dockerfile.
services:
  web:
    build: .
    command: [bundle, exec, refork, serve, --workers, "4", --metrics-listen, "127.0.0.1:9394"]
    ports: ["127.0.0.1:8080:8080"]
    environment: &environment
      SECRET_KEY_BASE: ${SECRET_KEY_BASE:?}
    # Longer than refork's timeouts.shutdown and timeouts.exit together.
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, ruby, -rnet/http, -e, 'Net::HTTP.get_response("127.0.0.1", "/ready", 9394).value']
      interval: 10s
      start_period: 1m

  # Solid Queue.
  jobs:
    build: .
    command: [bin/jobs]
    environment: *environment
