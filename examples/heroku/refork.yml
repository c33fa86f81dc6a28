# Heroku sets PORT. Set WEB_CONCURRENCY by the dyno's size, since a dyno sees all of its host's CPUs.
proxy:
  trusted: [all]    # only the router can connect, from addresses that it does not publish
timeouts:
  request: 25s      # the router gives up at 30s
  shutdown: 20s     # a dyno is killed 30s after TERM
  exit: 5s
static: {"/": public}
http:
  compress: true
