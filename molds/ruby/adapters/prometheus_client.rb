# frozen_string_literal: true

module Refork
  # Keeps prometheus-client's counts from being copied or lost, and its DirectFileStore's files few.
  class PrometheusClientAdapter < Adapter
    METRIC = "Prometheus::Client::Metric"
    FILE_STORE = "Prometheus::Client::DataStores::DirectFileStore::MetricStore"
    ADVICE = "Use its DirectFileStore, which also lets a scrape see the counts of all workers."

    # A process carries on in the files of one that has gone. It holds their slot by a lock, which even
    # a kill lets go.
    module Slots
      @claims = {}
      @lock = Mutex.new

      class << self
        def files = @claims.values.map(&:last)

        def of(directory)
          pid, name, = @claims[directory]
          pid == Process.pid ? name : @lock.synchronize { claim(directory) }
        end

        def release = @claims.each_value { |*, file| file.close }.clear

        private

        def claim(directory)
          return @claims[directory][1] if @claims.dig(directory, 0) == Process.pid

          (0..).each do |number|
            file = File.open(File.join(directory, "refork_slot#{number}"), "a")
            next file.close unless file.flock(File::LOCK_EX | File::LOCK_NB)

            return (@claims[directory] = [Process.pid, "slot#{number}", file])[1]
          end
        end
      end

      private

      def process_id = Slots.of(store_settings[:dir])
    end

    # prometheus-client-mmap has the same names, and no data stores.
    library "prometheus-client", version: "Prometheus::Client::DataStores", understands: "2"..."5"
    tracks METRIC, FILE_STORE

    def version
      require "prometheus/client/version"
      Prometheus::Client::VERSION
    end

    def after_load = loaded(FILE_STORE)&.prepend(Slots)

    def before_fork
      return if Origins.worker

      @at_boot = counts
      close_files
    end

    def in_new_mold = close_files
    def jobs = ("counts of prometheus-client" if changed_metric)

    def judge
      mark(Slots.files.map(&:path), :safe)
      each(FILE_STORE) { |store| mark(file_of(store)&.path, :safe) }
      metric = changed_metric
      mark_state("counts in its memory, such as `#{metric}`", :unsafe, advice: ADVICE) if metric
    end

    private

    def file_of(store) = store.instance_variable_get(:@internal_store)&.instance_variable_get(:@f)

    def close_files
      each(FILE_STORE) do |store|
        file_of(store)&.close
        %i[@internal_store @store_opened_by_pid].each { |name| store.instance_variable_set(name, nil) }
      end
      Slots.release
    end

    def changed_metric
      counts.find { |name, values| values != @at_boot.to_h.fetch(name, {}) }&.first if Origins.worker
    end

    def counts
      found = {}
      each(METRIC) do |metric|
        store = metric.instance_variable_get(:@store)
        next if metric.type == :gauge || store.respond_to?(:store_settings)

        found[metric.name] = store.all_values.reject { |_, value| value.zero? }
      end
      found
    end
  end
end
