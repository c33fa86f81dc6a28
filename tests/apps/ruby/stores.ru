# frozen_string_literal: true

require_relative "support"

database_url = ENV.fetch("DATABASE_URL")
redis_url = ENV.fetch("REDIS_URL", nil)

# Each library connects at its first use, and sends a token that the server must send back.
libraries = {
  "active_record" => lambda do
    require "active_record"
    ActiveRecord::Base.establish_connection(database_url)
    model = ActiveRecord::Base
    ->(token) { model.connection.select_value("SELECT #{Integer(token)}") }
  end,
  "sequel" => lambda do
    require "sequel"
    database = Sequel.connect(database_url, test: false, keep_reference: false)
    ->(token) { database.get(Integer(token)) }
  end,
  "redis" => lambda do
    require "redis"
    redis = Redis.new(url: redis_url, reconnect_attempts: 0)
    ->(token) { redis.echo(token) }
  end,
  "redis_client" => lambda do
    require "redis-client"
    pool = RedisClient.config(url: redis_url).new_pool(size: 4)
    ->(token) { pool.call("ECHO", token) }
  end,
  "pg" => lambda do
    require "pg"
    ->(token) { ($pg ||= PG.connect(database_url)).exec("SELECT #{Integer(token)}").getvalue(0, 0) }
  end
}
echoes = libraries.slice(*ENV.fetch("LIBRARIES").split).transform_values(&:call)
echoes.each_value { |echo| echo.call("0") } if ENV.key?("CONNECT_AT_BOOT")

run(lambda do |env|
  token = env["PATH_INFO"].delete_prefix("/")
  Support.json(echoes: echoes.transform_values { |echo| echo.call(token).to_s })
end)
