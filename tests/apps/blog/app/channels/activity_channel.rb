# frozen_string_literal: true

class ActivityChannel < ApplicationCable::Channel
  def subscribed
    stream_from "activity"
  end
end
