# frozen_string_literal: true

require "vips"
require_relative "support"

run(lambda do |env|
  next Support.json unless env["PATH_INFO"] == "/variant"

  Support.json(average: (Vips::Image.black(500, 500) + 3).avg)
end)
