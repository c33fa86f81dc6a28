# frozen_string_literal: true

module Refork
  # Makes each request's Rack env.
  class Environment
    # `rack.early_hints`.
    EarlyHints = Struct.new(:response) do
      def call(headers) = response.early_hints(headers)
    end

    # Every request sets these. Replacing a value costs much less than adding a key.
    ALWAYS = %w[
      REQUEST_METHOD REQUEST_URI PATH_INFO QUERY_STRING SERVER_PROTOCOL SERVER_NAME SERVER_PORT REMOTE_ADDR
      REQUEST_PATH REQUEST_SCHEME REFORK_QUEUE_TIME rack.url_scheme rack.input rack.hijack rack.early_hints
      rack.response_finished rack.after_reply refork.timeout pitchfork.timeout
    ].freeze

    def initialize(concurrent:)
      @template = {
        "SCRIPT_NAME" => ENV.fetch("SCRIPT_NAME", "").b.chomp("/").freeze, "GATEWAY_INTERFACE" => "CGI/1.2",
        "SERVER_SOFTWARE" => "refork", "rack.errors" => $stderr, "rack.hijack?" => true,
        "rack.multithread" => concurrent, "rack.multiprocess" => true, "rack.run_once" => false
      }
      ALWAYS.each { |key| @template[key] = nil }
      release = ::Rack.release.split(".").map(&:to_i)
      @template["rack.version"] = ::Rack::VERSION if release.first < 3
      @before_rack31 = (release <=> [3, 1]).negative?
    end

    # The message is [id, name, value, ..., body].
    def build(message, exchange, response)
      env = @template.merge # a faster `dup`
      index = 1
      last = message.size - 1
      while index < last
        env[message[index]] = message[index + 1]
        index += 2
      end
      env["REQUEST_PATH"] = env["PATH_INFO"]
      adapt_to_older_rack(env) if @before_rack31
      add_extensions(env, exchange, response)
    end

    private

    def adapt_to_older_rack(env)
      env["PATH_INFO"] = +"" if env["PATH_INFO"] == "*"
      env["HTTP_VERSION"] ||= env["SERVER_PROTOCOL"]
    end

    def add_extensions(env, exchange, response)
      env["rack.url_scheme"] = env["REQUEST_SCHEME"]
      env["rack.hijack"] = env["refork.timeout"] = env["pitchfork.timeout"] = exchange
      env["rack.early_hints"] = EarlyHints.new(response)
      env["rack.response_finished"] = []
      env["rack.after_reply"] = []
      env
    end
  end
end
