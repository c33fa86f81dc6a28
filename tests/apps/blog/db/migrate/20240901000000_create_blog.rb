# frozen_string_literal: true

class CreateBlog < ActiveRecord::Migration[7.2]
  def change
    create_table :authors do |t|
      t.string :name, null: false
      t.text :bio
      t.timestamps
    end
    create_table :posts do |t|
      t.references :author, null: false, foreign_key: true
      t.string :title, null: false
      t.text :body, null: false
      t.timestamps
    end
    create_table :comments do |t|
      t.references :post, null: false, foreign_key: true
      t.string :name, :website
      t.text :body, null: false
      t.timestamps
    end
    create_table :notifications do |t|
      t.references :author, null: false, foreign_key: true
      t.references :subject, null: false, polymorphic: true
      t.timestamps
    end
  end
end
