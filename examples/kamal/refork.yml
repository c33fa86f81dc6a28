# kamal-proxy connects from Docker's network, and leaves files and compression to the app's server.
proxy:
  trusted: [private]
static: {"/": public}
http:
  compress: true
warmup:
  urls: [/up]
