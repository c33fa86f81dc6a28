# frozen_string_literal: true

module Refork
  # OpenTelemetry's batch processors empty their queues and start their threads again in a fork. Nothing
  # flushes them at an exit.
  class OpenTelemetryAdapter < Adapter
    PROCESSORS = %w[
      OpenTelemetry::SDK::Trace::Export::BatchSpanProcessor
      OpenTelemetry::SDK::Logs::Export::BatchLogRecordProcessor
    ].freeze
    THREADS = %r{/opentelemetry/sdk/\w+/export/batch_(?:span|log_record)_processor\.rb:}
    # In seconds.
    PATIENCE = 3

    library "opentelemetry-sdk", version: "OpenTelemetry::SDK::VERSION", understands: "1.2"..."2"
    tracks(*PROCESSORS)

    # A worker holds its exports still, so that none connects while the monitor looks. A mold may leave,
    # and its forks drop what the boot has queued.
    def before_fork
      return flush unless Origins.worker

      processors = PROCESSORS.flat_map { |type| Adapters.instances(type) }
      @held = processors.filter_map { |each| each.instance_variable_get(:@export_mutex) }.select(&:try_lock)
    end

    def after_fork_in_parent
      @held&.each(&:unlock)
      @held = nil
    end

    def in_new_mold = after_fork_in_parent
    def before_exit = flush
    def work = ("an export of OpenTelemetry" if exporting.any?)
    def judge = mark(threads(THREADS), :safe)

    private

    def flush = PROCESSORS.each { |type| each(type) { |processor| flush_own(processor) } }

    # Asking one that this process has not used would start its thread.
    def flush_own(processor)
      processor.force_flush(timeout: PATIENCE) if processor.instance_variable_get(:@pid) == Process.pid
    end

    def exporting
      threads(THREADS).select do |thread|
        thread.backtrace_locations&.any? { |frame| frame.base_label == "export_batch" }
      end
    end
  end
end
