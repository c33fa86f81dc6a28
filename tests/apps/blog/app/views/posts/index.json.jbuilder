# frozen_string_literal: true

json.array! @posts do |post|
  json.extract! post, :id, :title, :created_at
  json.author post.author, :id, :name
  json.url post_url(post)
end
