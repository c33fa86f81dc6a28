# frozen_string_literal: true

class Author < ApplicationRecord
  has_many :posts, dependent: :destroy
  has_many :notifications, dependent: :delete_all
end
