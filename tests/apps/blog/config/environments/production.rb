# frozen_string_literal: true

Rails.application.configure do
  config.assume_ssl = true
  config.active_storage.service = :amazon
  config.cache_store = :mem_cache_store
end
