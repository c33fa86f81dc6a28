# frozen_string_literal: true

module Refork
  # Closes idle connections to memcached. Each is made again at its next use.
  class DalliAdapter < Adapter
    library "dalli", version: "Dalli::VERSION", understands: "3"..."6"
    tracks "Dalli::Ring"

    def before_fork = each("Dalli::Ring") { |ring| ring.servers.each { |server| disconnect(server) } }

    private

    # A pooled client has no lock, and one that has does not hold it between the commands of a `quiet` block.
    def disconnect(server)
      server.close unless Callers.inside?("/dalli/")
    end
  end
end
