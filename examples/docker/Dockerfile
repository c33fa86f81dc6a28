# A Rails app that has `gem "refork"` in its Gemfile, and its gems in vendor/cache. Build in its directory.
FROM ruby:3.4-slim AS gems
RUN apt-get update \
 && apt-get install --yes --no-install-recommends build-essential libyaml-dev pkg-config
WORKDIR /app
ENV BUNDLE_DEPLOYMENT=1 BUNDLE_WITHOUT=development:test
COPY Gemfile Gemfile.lock ./
COPY vendor/cache vendor/cache
RUN bundle install

FROM ruby:3.4-slim
RUN useradd --uid 1000 --create-home app
WORKDIR /app
ENV BUNDLE_DEPLOYMENT=1 BUNDLE_WITHOUT=development:test RAILS_ENV=production PORT=8080
COPY --chown=app . .
COPY --from=gems /app/vendor/bundle vendor/bundle
USER 1000
EXPOSE 8080
# No shell and no init: this process becomes refork, which as PID 1 handles TERM and reaps orphans.
CMD ["bundle", "exec", "refork", "serve"]
