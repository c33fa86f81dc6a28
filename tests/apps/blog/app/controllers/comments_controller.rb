# frozen_string_literal: true

class CommentsController < ApplicationController
  def create
    post = Post.find(params[:post_id])
    post.comments.create!(params.require(:comment).permit(:name, :website, :body))
    redirect_to post, notice: "Thank you."
  end
end
