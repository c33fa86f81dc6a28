# frozen_string_literal: true

class Comment < ApplicationRecord
  belongs_to :post, touch: true

  validates :body, presence: true

  before_save :tidy_website, if: :website?
  after_create_commit do
    NotifyAuthorJob.perform_later(post.author, self)
    CommentsChannel.broadcast_to(post, html: ApplicationController.render(self))
  end

  private

  def tidy_website
    self.website = URI.parse(website).normalize.to_s
  rescue URI::InvalidURIError => e
    Sentry.capture_exception(e)
    self.website = nil
  end
end
