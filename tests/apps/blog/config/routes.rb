# frozen_string_literal: true

Rails.application.routes.draw do
  get "up" => "rails/health#show", as: :rails_health_check

  resources :authors, only: :show
  resources :posts, only: %i[index show new create] do
    resources :comments, only: :create
  end
  root "posts#index"
end
