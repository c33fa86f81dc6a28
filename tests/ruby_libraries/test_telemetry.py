"""Every request is counted once, through reforks and the exits of workers."""

import contextlib
import os
import re
import signal
import socketserver
import threading
from collections import Counter

import pytest

from ruby_libraries.library_app import (
    DEBIAN_12,
    DEBIAN_13,
    DEBIAN_14,
    ask_every_worker,
    evaluate,
    refused_findings,
    start,
    use_through_generations,
)
from support import wait_until
from support.mocks.sentry import Sentry, SlowSentry
from support.steps import promote, stop

SENTRY = """
require "rack"
require "sentry-ruby"
Sentry.init do |config|
  config.dsn = ENV["DSN"]
  config.release = "1"
  config.server_name = "test"
  config.traces_sample_rate = 1.0
  config.enable_logs = true if config.respond_to?(:enable_logs=)
  config.send_modules = false
  config.transport.open_timeout = config.transport.timeout = 60
end
# A full queue drops events, as a timeout does, with or without reforks.
Sentry.background_worker.instance_eval { @executor.instance_variable_set(:@max_queue, 10_000) }
use Sentry::Rack::CaptureExceptions

def ask(word)
  Sentry.capture_message(word)
  Sentry.logger.info(word) if Sentry::VERSION >= "7"
  word
end
"""


@pytest.mark.parametrize("runtime", [DEBIAN_12, DEBIAN_13, DEBIAN_14], ids=str)
def test_sentry(serve, runtime):
    with Sentry() as sentry:
        server = start(serve, runtime, SENTRY, {"threads": 3}, DSN=sentry.dsn)
        asked = use_through_generations(server)
        stop(server)
        assert sentry.counts() == {"events": asked, "transactions": asked, "sessions": asked}
        logged = sum(len(each["items"]) for each in sentry.items("log"))
        assert logged == (asked if runtime is DEBIAN_14 else 0)


def test_an_exit_waits_for_the_events_in_sentrys_queue(serve):
    code = SENTRY.replace(
        "config.release",
        "config.background_worker_threads = 1; config.transport.timeout = 60; config.release",
    )
    with SlowSentry() as sentry:
        server = start(serve, DEBIAN_13, code, {"workers": 1}, DSN=sentry.dsn)
        asked = ask_every_worker(server)
        server.signal(signal.SIGTERM)
        assert "events for Sentry" in server.wait_for_event("finishing")["message"]
        sentry.released.set()
        assert server.wait_for_exit() == 0
        assert sentry.counts() == {"events": asked, "transactions": asked, "sessions": asked}


PROMETHEUS = """
require "prometheus/client"
require "prometheus/client/formats/text"
Prometheus::Client.configuration.multiprocess_files_dir = Dir.pwd
registry = Prometheus::Client.registry
ASKED = registry.counter(:asked, "requests")
WORDS = registry.counter(:words, "one series for each request, so that the files grow")
RARE = registry.counter(:rare, "skips a generation")
ALIVE = registry.gauge(:alive, "workers", {}, :livesum)
RARE.increment

def ask(word)
  ASKED.increment
  WORDS.increment(word: word * 8)
  ALIVE.set({}, 1)
  GC.start if rand < 0.1
  word
end
"""


def scrape(server):
    totals = Counter()
    text = evaluate(server, "Prometheus::Client::Formats::Text.marshal_multiprocess")
    for name, value in re.findall(r"^(\w+)\S* (\S+)$", text, re.MULTILINE):
        totals[name] += float(value)
    return totals


def test_prometheus_client_mmap(serve):
    server = start(serve, DEBIAN_12, PROMETHEUS)
    asked = use_through_generations(server, 5)
    evaluate(server, "RARE.increment")
    expected = {"asked": asked, "words": asked, "rare": 2, "alive": 2}
    wait_until(lambda: scrape(server) == expected, f"{expected} and not {scrape(server)}")
    # Twelve workers have counted, and one mold.
    for kind in ("counter", "gauge"):
        assert len(list(server.directory.glob(f"{kind}_*.db"))) < 9


def test_a_killed_worker_leaves_its_counts_and_no_live_gauge(serve):
    server = start(serve, DEBIAN_12, PROMETHEUS, {"workers": 1})
    asked = ask_every_worker(server)
    [killed] = server.worker_pids()
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: server.worker_pids() not in ([], [killed]), "a new worker")
    asked += ask_every_worker(server)
    expected = {"asked": asked, "words": asked, "rare": 1, "alive": 1}
    wait_until(lambda: scrape(server) == expected, f"{expected} and not {scrape(server)}")


def test_a_prometheus_value_that_skips_a_generation_still_counts(serve):
    server = start(serve, DEBIAN_12, PROMETHEUS, {"workers": 1})
    evaluate(server, "ASKED.increment; RARE.increment")
    promote(server)
    evaluate(server, "ASKED.increment")
    promote(server)
    evaluate(server, "RARE.increment")
    assert scrape(server) == {"asked": 2, "rare": 3}


STATSD = """
require "statsd"
def statsd = $statsd ||= Statsd.new("127.0.0.1", ENV["STATSD_PORT"].to_i, ENV["PROTOCOL"].to_sym)
def batch = $batch ||= Statsd::Batch.new(statsd).tap { _1.batch_size = 1000 }
def ask(word) = word.tap { statsd.increment("direct"); batch.increment("batched") }
"""


@contextlib.contextmanager
def statsd_app(serve, runtime, protocol, config=None):
    """The server, and the lines that its collector gets."""
    lines = []

    class Collector(socketserver.BaseRequestHandler):
        def handle(self):
            if protocol == "udp":
                lines.extend(self.request[0].split())
            else:
                while received := self.request.recv(65536):
                    lines.extend(re.findall(rb"\w+:1\|c", received))

    kind = socketserver.UDPServer if protocol == "udp" else socketserver.ThreadingTCPServer
    with kind(("127.0.0.1", 0), Collector) as collector:
        collector.daemon_threads = True
        threading.Thread(target=collector.serve_forever, args=(0.05,)).start()
        try:
            port = collector.server_address[1]
            yield start(serve, runtime, STATSD, config, STATSD_PORT=port, PROTOCOL=protocol), lines
        finally:
            collector.shutdown()


def assert_each_arrives(lines, asked):
    wait_until(lambda: len(lines) >= 2 * asked, "all counts to arrive")
    assert Counter(lines) == {b"direct:1|c": asked, b"batched:1|c": asked}


@pytest.mark.parametrize(("runtime", "protocol"), [(DEBIAN_12, "udp"), (DEBIAN_14, "tcp")], ids=str)
def test_statsd(serve, runtime, protocol):
    with statsd_app(serve, runtime, protocol) as (server, lines):
        asked = use_through_generations(server)
        stop(server)
        assert_each_arrives(lines, asked)


def test_a_statsd_client_that_would_not_connect_again_keeps_its_connection(serve):
    with statsd_app(serve, DEBIAN_12, "tcp", {"workers": 1}) as (server, lines):
        asked = ask_every_worker(server)
        assert "connection" in refused_findings(server)
        asked += ask_every_worker(server)
        stop(server)
        assert_each_arrives(lines, asked)


@pytest.mark.parametrize("runtime", [DEBIAN_12, DEBIAN_14], ids=str)
def test_rack_timeout_raises_no_finding_and_still_interrupts(serve, runtime):
    code = """
        require "rack"
        require "rack/timeout/base"
        use Rack::Timeout, service_timeout: 60
        def ask(word) = word
    """
    server = start(serve, runtime, code)
    use_through_generations(server, 1)
    interrupted = """
        timeout = Rack::Timeout::Scheduler::Timeout.new { |thread| thread.raise("interrupted") }
        timeout.timeout(0.01) { sleep } rescue $!.message
    """
    assert evaluate(server, interrupted) == "interrupted"
