# frozen_string_literal: true

require "fileutils"
require "pathname"
require "tempfile"
require_relative "support"

FileUtils.mkdir_p(%w[tree/branch empty])
FileUtils.touch(%w[tree/branch/leaf file by_pathname for_hook])
HELPER = spawn("sleep", "600")

at_exit do
  FileUtils.rm_rf("tree")
  FileUtils.rm_f("file")
  Pathname("by_pathname").unlink if File.exist?("by_pathname")
  Dir.glob("empty") { |path| Dir.rmdir(path) }
  Process.kill("TERM", HELPER)
  Process.wait(HELPER)
  Support.note("handled", Process.pid)
rescue Errno::ESRCH
  # The lineage has ended.
  nil
end

# Owns a directory until it is collected.
class Workspace
  def self.remover(path) = proc { FileUtils.rm_rf(path) && Support.note("finalized", Process.pid) }

  def initialize(path)
    Dir.mkdir(path)
    ObjectSpace.define_finalizer(self, self.class.remover(path))
  end
end

# Things that outlive a request.
class Routes
  include Support

  def helper(_env) = json(helper: HELPER)

  def own(_env)
    File.write("own", "")
    child = spawn("sleep", "600")
    at_exit { Process.kill("TERM", child) && Process.wait(child) && File.delete("own") }
    json(child:)
  end

  def tempfile(_env)
    $tempfile ||= Tempfile.new("kept", ".").tap { |file| file.write("kept") && file.close }
    json(path: $tempfile.path, text: File.read($tempfile.path))
  end

  def unlink_tempfile(_env) = json(unlinked: $tempfile.unlink)

  # On a thread, whose stack keeps no trace of it.
  def workspace(_env) = json(made: Thread.new { ($workspace = Workspace.new("workspace")) && true }.value)
  def drop_workspace(_env) = json(collected: ($workspace = nil) || GC.start)

  def chore(_env, tag)
    chore = -> { wait_for_gate(tag).then { note("finished", tag) } }
    Fiber.scheduler ? Async { chore.call } : Thread.new { chore.call }
    json
  end
end

run Support.route(Routes.new)
