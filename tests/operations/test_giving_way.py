"""A refork and a reload keep out of the way of requests. The benchmark shows how much that wins."""

import contextlib
import itertools
import signal

import pytest

from support import Server, runtimes, wait_until
from support.processes import ONE_CPU, stat

# Each request computes for 20 ms, and waits if it names a gate.
RACK = """
def Object.wait_at(gate)
  File.write("arrived.#{gate}.#{Process.pid}", "")
  sleep 0.01 until File.exist?("gate.#{gate}")
end

# Stands in for a heap that takes long to tidy.
Refork::Heap.singleton_class.prepend(Module.new do
  def tidy(**) = super.tap { Object.wait_at("tidy") if File.exist?("slow") }
end)
Object.wait_at("boot") if File.exist?("slow")

run(lambda do |env|
  cpu = -> { Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) }
  done = cpu.call + 0.02
  nil while cpu.call < done
  Object.wait_at(env["QUERY_STRING"]) unless env["QUERY_STRING"].empty?
  [200, {}, []]
end)
"""
WSGI = """
import os, time
from refork import heap

def wait_at(gate):
    open(f"arrived.{gate}.{os.getpid()}", "w").close()
    while not os.path.exists(f"gate.{gate}"):
        time.sleep(0.01)

# Stands in for a heap that takes long to tidy.
def tidy(tidy=heap.tidy, **how):
    tidy(**how)
    if os.path.exists("slow"):
        wait_at("tidy")

heap.tidy = tidy
if os.path.exists("slow"):
    wait_at("boot")

def application(environ, start_response):
    done = time.thread_time() + 0.02
    while time.thread_time() < done:
        pass
    if environ["QUERY_STRING"]:
        wait_at(environ["QUERY_STRING"])
    start_response("200 OK", [])
    return []
"""
APPS = {
    "ruby": ("config.ru", runtimes.RUBY, {"config.ru": RACK}),
    "python": ("app:application", runtimes.PYTHON, {"app.py": WSGI}),
}


@pytest.fixture(params=APPS)
def server(request):
    """On one CPU, which a single request therefore takes."""
    app, runtime, files = APPS[request.param]
    config = {"timeouts": {"stopped": "100ms", "spawn": "60s"}, "warmup": {"live": "off"}}
    with Server(app, config, runtime=runtime, files=files, prefix=ONE_CPU) as server:
        yield server


def arrival(server, gate):
    """The pid of the process that waits there, once one does."""
    found = wait_until(lambda: list(server.directory.glob(f"arrived.{gate}.*")), f"gate {gate}")
    return int(found[0].suffix[1:])


@contextlib.contextmanager
def running_request(server, gate):
    with contextlib.closing(server.raw()) as connection:
        connection.send(f"GET /?{gate} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        try:
            yield arrival(server, gate)
        finally:
            (server.directory / f"gate.{gate}").touch()
        assert connection.response().status == 200


@pytest.mark.parametrize(("command", "gate"), [(signal.SIGUSR2, "tidy"), (signal.SIGHUP, "boot")])
def test_a_new_mold_is_paused_for_a_burst_and_not_for_good(server, command, gate):
    server.get()
    (server.directory / "slow").touch()
    server.signal(command)
    mold = arrival(server, gate)
    bursts = itertools.count()

    # A pause lasts only for the start of a burst, which a stalled test could miss.
    def is_paused_and_goes_on():
        with running_request(server, f"burst{next(bursts)}"):
            if stat(mold).state != "T":
                return False
            for each in ("boot", "tidy"):
                (server.directory / f"gate.{each}").touch()
            return server.wait_for_event("mold_ready", pid=mold)

    wait_until(is_paused_and_goes_on, "the mold to be paused")
    server.wait_for_event("rolled")
    assert server.status()["mold"]["pid"] == mold
