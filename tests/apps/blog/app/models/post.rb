# frozen_string_literal: true

class Post < ApplicationRecord
  belongs_to :author
  has_many :comments, -> { order(:id) }, dependent: :destroy, inverse_of: :post
  has_one_attached :cover do |attachable|
    attachable.variant :thumb, resize_to_limit: [200, 200]
  end

  validates :title, :body, presence: true

  scope :newest, -> { order(id: :desc) }
  scope :titled, ->(words) { where("title ilike ?", "%#{sanitize_sql_like(words)}%") }

  # The author has a moment to withdraw the post.
  after_create_commit { NotifyAuthorJob.set(wait: 2.seconds).perform_later(author, self) }
end
