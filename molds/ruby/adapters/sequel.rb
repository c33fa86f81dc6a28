# frozen_string_literal: true

module Refork
  # Closes idle database connections. Each pool connects again at its next use.
  class SequelAdapter < Adapter
    library "sequel", version: "Sequel::VERSION", understands: "4"..."6"
    tracks "Sequel::Database"

    def before_fork = each("Sequel::Database") { |database| database.disconnect unless in_memory?(database) }

    private

    # Such a database is lost with its connection, and a copy of it is safe.
    def in_memory?(database)
      database.adapter_scheme == :sqlite && ["", ":memory:"].include?(database.opts[:database].to_s)
    end
  end
end
