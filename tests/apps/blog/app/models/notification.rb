# frozen_string_literal: true

class Notification < ApplicationRecord
  belongs_to :author
  belongs_to :subject, polymorphic: true
end
