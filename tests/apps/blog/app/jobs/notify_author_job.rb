# frozen_string_literal: true

class NotifyAuthorJob < ApplicationJob
  def perform(author, subject)
    author.notifications.create!(subject:)
    ActionCable.server.broadcast("activity", { subject: "#{subject.class} #{subject.id}" })
  end
end
