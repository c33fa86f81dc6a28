# frozen_string_literal: true

require_relative "app"

run HttpApp
