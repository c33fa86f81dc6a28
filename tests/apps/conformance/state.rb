# frozen_string_literal: true

# The files through which tests steer and watch the app. See README.md.
module State
  DIRECTORY = File.expand_path(ENV.fetch("STATE", "."))
  POLL = 0.01

  @identity = { id: nil, generation: 0 }

  class << self
    attr_reader :identity

    def path(name) = File.join(DIRECTORY, name)
    def open?(gate) = File.exist?(path("gate.#{gate}"))

    def note(event, detail = "-")
      line = "#{event} #{Process.pid} #{identity[:id] || "-"} #{identity[:generation]} #{detail}\n"
      File.write(path("journal"), line, mode: "a")
    end

    def wait_for_gate(gate)
      sleep(POLL) until open?(gate)
    end

    def hook(name, process = nil, detail = "-")
      @identity = { id: process.nr, generation: process.generation } if process
      note(name, detail)
      obey_fault(name)
    end

    private

    def obey_fault(name)
      file = path("fault.#{name}")
      action, only = File.read(file).split
      return unless [nil, identity[:generation].to_s, identity[:id] && "worker"].include?(only)

      case action
      when "raise" then raise "planted failure in #{name}"
      when "exit" then exit!(3)
      when "wait" then sleep(POLL) while File.exist?(file)
      end
    rescue Errno::ENOENT
      nil
    end
  end
end
