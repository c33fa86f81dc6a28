# frozen_string_literal: true

module Refork
  # Gives each worker's MongoDB clients a new cluster, with monitors, pools and sessions of its own.
  #
  # The driver's way is to close a client before the fork and reconnect it after. That would fail the queries
  # of the promoted worker's other threads, so its clients are left alone, and only the copies are replaced.
  class MongoAdapter < Adapter
    GENERATIONS = "Mongo::Server::ConnectionPool::GenerationManager"
    BACKGROUND_THREAD = %r{/mongo/(background_thread|server/monitor|cluster/periodic_executor)\.rb:}

    library "mongo", version: "Mongo::VERSION", understands: "2.5"..."3"
    tracks "Mongo::Client", "Mongo::Cluster", "Mongo::Socket", GENERATIONS

    def judge
      mark(threads(BACKGROUND_THREAD), :safe)
      mark(descriptors, :safe)
    end

    # A mold needs no monitors, but its hooks may send queries.
    def in_new_mold = disown

    def in_new_worker(_identity)
      disown
      successors = {}.compare_by_identity
      each("Mongo::Client") do |client|
        next if client.respond_to?(:closed?) && client.closed?

        client.instance_variable_set(:@cluster, successors[client.cluster] ||= successor(client))
      end
    end

    private

    # The parent goes on using its sessions, so a fork must neither use nor end them.
    def disown
      each("Mongo::Cluster") do |cluster|
        ObjectSpace.undefine_finalizer(cluster)
        cluster.session_pool&.instance_variable_get(:@queue)&.clear
      end
    end

    # With a scan, a worker could not start while MongoDB is down.
    def successor(client)
      old = client.cluster
      options = client.respond_to?(:cluster_options, true) ? client.send(:cluster_options) : old.options
      Mongo::Cluster.new(old.addresses.map(&:to_s), old.monitoring, options.merge(scan: false))
    end

    # Its sockets, and the pipes through which a pool interrupts its connections.
    def descriptors
      pipes = Adapters.instances(GENERATIONS).map do |manager|
        [manager.instance_variable_get(:@pipe_fds)&.values&.map(&:values),
         manager.instance_variable_get(:@scheduled_for_close)]
      end
      pipes + Adapters.instances("Mongo::Socket").map(&:socket)
    end
  end
end
