# frozen_string_literal: true

module Refork
  # Only explains: a session's channels and consumers cannot be made again behind the app's back.
  class BunnyAdapter < Adapter
    ADVICE = "Close the Bunny session in `before_fork`, and have the app open a new one, " \
             "with new channels, at its next use."

    library "bunny", version: "Bunny::VERSION", understands: "2"..."4"
    tracks "Bunny::Transport"

    def judge
      mark(threads("/bunny/"), nil, advice: ADVICE)
      each("Bunny::Transport") { |transport| mark(transport.socket, nil, advice: ADVICE) }
    end
  end
end
