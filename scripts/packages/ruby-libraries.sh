# Later Debian releases' versions of the libraries in tests/ruby_libraries.
ruby_clients() {
  update_release "$2"
  unpack "$2" "$CACHE/$1" "${@:3}"
  # Debian's native gems look for Ruby's library under this name.
  ln -s "$CACHE/ruby-3.3/lib/libruby.so.3.3" "$CACHE/$1/libruby-3.3.so.3.3"
}

clients=(ruby-{aws-sdk-{core,kms,s3},aws-{eventstream,partitions,sigv4},jmespath,dalli,connection-pool,sentry-ruby,concurrent,rack})
once ruby-clients-13 ruby_clients ruby-clients-13 trixie "${clients[@]}"
once ruby-clients-14 ruby_clients ruby-clients-14 forky "${clients[@]}" \
  ruby-{excon,httpclient,httpx,http-2,typhoeus,ethon,ffi,net-http-persistent,faraday{,-net-http,-net-http-persistent}} \
  ruby-{mongo,bson,http,http-cookie,domain-name,llhttp,rack-timeout,statsd,sidekiq,redis-client,sqlite3} libllhttp9.4
once mongodb-6 conda_forge mongodb-6 'mongodb 6.*'
