# frozen_string_literal: true

module Refork
  # Sidekiq decides while the app loads whether it is the server, and a mold is not. So for a job that runs
  # Sidekiq, the mold keeps each `configure_server` block, and notes what `configure_client` changes.
  class SidekiqAdapter < Adapter
    library "sidekiq", version: "Sidekiq::VERSION", understands: "6"..."9"

    def before_load
      return unless Programs.commands.values.flatten.any? { |word| File.basename(word) == "sidekiq" }

      name_of = Module.instance_method(:name)
      watch = TracePoint.new(:end) do |event|
        next unless name_of.bind_call(event.self) == "Sidekiq" && event.self.respond_to?(:configure_client)

        watch.disable
        SidekiqRoles.watch(event.self)
      end
      watch.enable
    end

    def against_job(program)
      return unless program.name == "sidekiq"

      place = SidekiqRoles.asked_at
      place ||= Programs.loaded_line(program, /defined\?.*Sidekiq::CLI/) { true }
      "#{place} asks whether this is Sidekiq's server while the app loads" if place
    end

    def in_job(program)
      SidekiqRoles.become_server if program.name == "sidekiq"
    end
  end
end
