# frozen_string_literal: true

require "monitor"
require "socket"
require "timeout"
require_relative "support"

LEDGER_LOCK = Mutex.new
CACHE_LOCK = Monitor.new

# Things that apps do to their process.
class Routes
  include Support

  def wait(env, tag, extension = nil)
    env["pitchfork.timeout"].extend_deadline(extension.to_f) if extension
    Thread.current[:tag] = tag
    note("waiting", tag)
    wait_for_gate(tag)
    json(multithread: env["rack.multithread"], tag: Thread.current[:tag])
  end

  def nap(env, seconds, extension)
    env["pitchfork.timeout"].extend_deadline(extension.to_f)
    json(slept: sleep(seconds.to_f))
  end

  def threads(_env) = json(threads: Thread.list.size, scheduler: !Fiber.scheduler.nil?)
  def quit(_env) = exit(3)
  def end_thread(_env) = Thread.exit

  def time_out(_env)
    Timeout.timeout(0.05) { sleep }
  rescue Timeout::Error => e
    json(rescued: e.message)
  end

  def block_loop(_env, tag)
    nil until File.exist?("gate.#{tag}")
    json
  end

  def background_task(_env, tag)
    Async { wait_for_gate(tag).then { note("finished", tag) } }
    json
  end

  def named_thread(_env) = json(name: Thread.new { sleep }.name = "poller")

  def harmless_threads(_env)
    Timeout.timeout(5) { Thread.new { Thread.current.name = "brief" }.join }
    Thread.new { sleep }.thread_variable_set(:fork_safe, true)
    json
  end

  def native_thread(_env)
    require "fiddle"
    libc = Fiddle::Handle::DEFAULT
    pointer = Fiddle::TYPE_VOIDP
    thread = Fiddle::Pointer.malloc(8)
    Fiddle::Function.new(libc["pthread_create"], [pointer] * 4, 0).call(thread, nil, libc["pause"], nil)
    Fiddle::Function.new(libc["pthread_setname_np"], [pointer] * 2, 0).call(thread.ptr, "cruncher\0")
    json
  end

  def guard(_env, tag)
    held = Queue.new
    Thread.new { Refork.prevent_fork { Refork.prevent_fork { held.push(true) && wait_for_gate(tag) } } }
    json(held: held.pop)
  end

  def mark(_env) = json(marked: Refork.no_longer_fork_safe!)
  def buffer(_env) = json(written: ($buffered ||= File.open("buffered", "a")).write("once\n"))

  def fork_and_term(_env)
    child = fork { sleep }
    Process.kill("TERM", child)
    json(signal: Process.wait2(child).last.termsig)
  end

  # The child returns into the server, as a careless app's would.
  def fork_and_return(_env)
    child = fork
    json(from: child ? "parent" : "child", reaped: child && (Process.wait(child) == child))
  end

  def fork_and_wait(_env) = json(reaped: Process.detach(fork { exit!(0) }).join.pid, ran: system("true"))

  def fork_and_exit(_env)
    child = fork or exit(7)
    json(status: Process.wait2(child).last.exitstatus)
  end

  def hold_locks(_env)
    return json if LEDGER_LOCK.locked?

    held = Queue.new
    Thread.new { LEDGER_LOCK.synchronize { CACHE_LOCK.synchronize { held.push(true) && sleep } } }
    json(held: held.pop)
  end
end

run Support.route(Routes.new)
