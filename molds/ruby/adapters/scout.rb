# frozen_string_literal: true

module Refork
  # Scout starts its threads again in a fork, and would count the worker's minute again in each.
  class ScoutAdapter < Adapter
    library "scout_apm", version: "ScoutApm::VERSION", understands: "5"..."7"

    def in_new_mold
      context.store.instance_variable_get(:@reporting_periods)&.clear
      context.request_histograms_by_time.clear
      context.error_buffer.get_and_reset_error_records
    end

    # Its own exit handler saves the metrics, and leaves the last errors unsent.
    def before_exit = (::ScoutApm::ErrorService::PeriodicWork.new(context).run if context.error_buffer.any?)

    def judge = mark(threads(%r{/scout_apm/(?:agent|app_server_load)\.rb:}), :safe)

    private

    def context = ::ScoutApm::Agent.instance.context
  end
end
