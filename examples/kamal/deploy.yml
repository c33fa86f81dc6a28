# config/deploy.yml, for an image from examples/docker/Dockerfile and the refork.yml beside this file.
service: shop
image: example/shop

servers:
  web:
    - 192.0.2.10
  # In place of SOLID_QUEUE_IN_PUMA.
  job:
    hosts:
      - 192.0.2.10
    cmd: bin/jobs

proxy:
  ssl: true
  host: shop.example
  app_port: 8080

# Longer than refork's timeouts.shutdown and timeouts.exit together.
stop_timeout: 45

registry:
  server: localhost:5555

builder:
  arch: amd64

aliases:
  status: app exec --reuse --roles web "bundle exec refork status"
