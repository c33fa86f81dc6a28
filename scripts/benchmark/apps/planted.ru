# frozen_string_literal: true

# The Redmine in the working directory, with one action that leaks and one that is slow.
redmine, = Rack::Builder.parse_file(File.expand_path("config.ru"))
kept = []
WikiController.before_action(only: :show) { kept << ("x" * 1_000_000) }
SearchController.before_action(only: :index) { sleep 1.5 }
run redmine
