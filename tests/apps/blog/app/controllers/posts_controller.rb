# frozen_string_literal: true

class PostsController < ApplicationController
  PER_PAGE = 20

  def index
    @page = [params[:page].to_i, 1].max
    posts = params[:q].present? ? Post.titled(params[:q]) : Post.all
    @posts = posts.newest.includes(:author).with_attached_cover.limit(PER_PAGE).offset((@page - 1) * PER_PAGE)
  end

  def show
    @post = Post.find(params[:id])
  end

  def new
    @post = Post.new
  end

  def create
    @post = Post.new(params.require(:post).permit(:author_id, :title, :body, :cover))
    if @post.save
      redirect_to @post, notice: "Published."
    else
      render :new, status: :unprocessable_entity
    end
  end
end
