# frozen_string_literal: true

class AuthorsController < ApplicationController
  def show
    @author = Author.find(params[:id])
    @posts = @author.posts.newest.with_attached_cover.limit(10)
    @comment_count = Rails.cache.fetch([@author, :comment_count], expires_in: 1.minute) do
      Comment.where(post: @author.posts).count
    end
  end
end
