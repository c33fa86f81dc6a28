# frozen_string_literal: true

require "logger"
require "rails"
require "action_controller/railtie"
require "action_cable/engine"
require "active_record/railtie" if ENV.key?("DATABASE_URL")
require_relative "support"

# Rails with nothing but Action Cable.
class Chat < Rails::Application
  config.root = Dir.pwd
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "x" * 64
  config.logger = Logger.new($stderr, level: :warn)
  config.hosts.clear
  config.action_cable.disable_request_forgery_protection = true
  config.action_cable.cable = { adapter: ENV.fetch("CABLE"),
                                url: ENV.fetch("REDIS_URL", nil) }.with_indifferent_access
end
Chat.initialize!

# Streams what anyone says.
class RoomChannel < ActionCable::Channel::Base
  periodically(every: 600) { transmit({ tick: true }) }

  def subscribed = stream_from("room")
  def say(data) = ActionCable.server.broadcast("room", data["word"])
end

Chat.routes.draw { root to: ->(_) { Support.json } }
run Chat
