# A Rails app. Put the tarball from scripts/package beside the app's Gemfile, and build there.
FROM ruby:3.4-slim AS gems
RUN apt-get update \
 && apt-get install --yes --no-install-recommends build-essential libyaml-dev pkg-config
WORKDIR /app
ENV BUNDLE_DEPLOYMENT=1 BUNDLE_WITHOUT=development:test
COPY Gemfile Gemfile.lock ./
RUN bundle install
ADD refork-*-linux.tar.gz /unpacked/
RUN install /unpacked/refork-*/bin/refork /usr/local/bin/refork

FROM ruby:3.4-slim
RUN useradd --uid 1000 --create-home app
WORKDIR /app
ENV BUNDLE_DEPLOYMENT=1 BUNDLE_WITHOUT=development:test RAILS_ENV=production PORT=8080
COPY --from=gems /usr/local/bin/refork /usr/local/bin/refork
COPY --chown=app . .
COPY --from=gems /app/vendor/bundle vendor/bundle
USER 1000
EXPOSE 8080
# No shell and no init: as PID 1, refork handles TERM and reaps orphans.
CMD ["refork", "serve"]
