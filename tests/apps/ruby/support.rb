# frozen_string_literal: true

require "json"

# What the test apps share. Their files are in the server's working directory.
module Support
  module_function

  def note(*words) = File.write("journal", "#{words.join(" ")}\n", mode: "a")
  def wait_for_gate(name) = (sleep 0.01 until File.exist?("gate.#{name}"))
  def text(body, headers = {}) = [200, { "content-type" => "text/plain", **headers }, body]
  def json(**facts) = text([JSON.generate(pid: Process.pid, **facts)])

  # An app that calls the public method which the path's first part names, with the env and the rest.
  def route(routes)
    lambda do |env|
      _, name, *arguments = env["PATH_INFO"].split("/")
      name ? routes.public_send(name, env, *arguments) : json
    end
  end
end
