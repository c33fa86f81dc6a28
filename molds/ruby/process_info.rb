# frozen_string_literal: true

module Refork
  # What /proc says about a process or a thread. `started` is in hundredths of a second of uptime.
  ProcessInfo = Struct.new(:state, :parent, :started) do
    def self.read(id)
      fields = File.binread("/proc/#{id}/stat").rpartition(") ").last.split
      new(fields[0], fields[1].to_i, fields[19].to_i)
    rescue SystemCallError
      nil
    end

    def self.command(pid)
      words = File.binread("/proc/#{pid}/cmdline").split("\0")
      File.basename(words.first) if words.any?
    rescue SystemCallError
      nil
    end
  end
end
