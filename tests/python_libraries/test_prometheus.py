"""prometheus_client's multiprocess mode, scraped from outside while workers come and go."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from python_libraries.library_app import ask, assert_clean, echo, refuse_promotion, start
from support import Load, is_alive, wait_until
from support.steps import promote

APP = """
    from prometheus_client import Counter, Gauge, Histogram

    requests, sizes = Counter("requests", ""), Histogram("sizes", "")
    workers = Gauge("workers", "", multiprocess_mode="livesum")
    by_process = Gauge("by_process", "")
    Gauge("boots", "", multiprocess_mode="livesum").set(1)

    def handle(token):
        requests.inc()
        sizes.observe(len(token))
        workers.set(1)
        by_process.inc()
        return token
"""


@pytest.fixture
def registry(tmp_path):
    registry = CollectorRegistry()
    MultiProcessCollector(registry, str(tmp_path))
    return registry


def wait_for_value(registry, name, value):
    wait_until(lambda: registry.get_sample_value(name) == value, f"{name} to be {value}")


def test_counts_are_exact_at_every_scrape_and_files_stay_few(tmp_path, registry):
    done = Event()

    def scrape(load):
        last = 0
        while not done.wait(0.005):
            answered = load.completed
            total = registry.get_sample_value("requests_total")
            assert max(last, answered) <= total <= load.completed + 4
            last = total
        return last

    with start(APP, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)) as server:
        with Load(server.address, echo, pause=0.01) as load, ThreadPoolExecutor(1) as background:
            scrapes = background.submit(scrape, load)
            try:
                for _ in range(6):
                    load.wait_for(20)
                    promote(server)
            finally:
                done.set()
            assert scrapes.result() >= 100
        assert_clean(server)
    requests = len(load.results)
    assert registry.get_sample_value("requests_total") == requests
    assert registry.get_sample_value("sizes_count") == requests
    (by_process,) = (each for each in registry.collect() if each.name == "by_process")
    assert sum(sample.value for sample in by_process.samples) == requests
    # The boot's, and one for each worker alive at once. There were 14 workers in all.
    assert len(list(tmp_path.glob("counter_*"))) <= 6


def test_a_killed_worker_keeps_its_counts_and_loses_its_live_gauges(tmp_path, registry):
    with start(APP, {"workers": 1}, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)) as server:
        for _ in range(2):
            ask(server, "before")
            (killed,) = server.worker_pids()
            server.command("kill", f"pid:{killed}", "--now")
            wait_for_value(registry, "workers", 0)
            ask(server, "after")
            assert registry.get_sample_value("workers") == 1
            promote(server)
        assert registry.get_sample_value("requests_total") == 4


def test_the_mold_holds_no_file_of_the_worker_that_it_was(tmp_path, registry):
    with start(APP, {"workers": 1}, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)) as server:
        ask(server, "one")
        promote(server)
        assert str(tmp_path) not in Path(f"/proc/{server.status()['mold']['pid']}/maps").read_text()
        wait_for_value(registry, "workers", 0)


def test_a_live_gauge_that_the_boot_set_lasts_until_the_next_release(tmp_path, registry):
    with start(APP, {"workers": 1}, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)) as server:
        root = server.status()["mold"]["pid"]
        for _ in range(2):
            ask(server, "one")
            promote(server)
            # It stays until the new workers have proved themselves on the route.
            wait_until(
                lambda: ask(server, "one") and not is_alive(root), "the boot's mold to leave"
            )
            server.command("kill", 0)
            wait_for_value(registry, "workers", 0)
            assert registry.get_sample_value("boots") == 1
        server.command("reload")
        wait_until(lambda: not list(tmp_path.glob(f"*live*_{root}.db")), "the boot's file to go")
        assert registry.get_sample_value("boots") == 1


def test_a_process_that_a_request_forks_counts_in_a_file_of_its_own(tmp_path, registry):
    wrapper = """
        count = handle

        def handle(token):
            count(token)
            if not (child := os.fork()):
                count(token)
                os._exit(0)
            os.waitpid(child, 0)
            return count(token)
    """
    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    with start(APP, {"workers": 1}, wrapper=wrapper, **env) as server:
        for _ in range(2):
            ask(server, "one")
            promote(server)
        assert registry.get_sample_value("requests_total") == 6


def test_counts_in_a_workers_memory_are_neither_copied_nor_lost():
    source = """
        from prometheus_client import REGISTRY, Counter

        requests = Counter("requests", "", ["kind"])
        requests.labels("at boot").inc()

        def handle(token):
            requests.labels(token).inc()
            return f"{os.getpid()} {REGISTRY.get_sample_value('requests_total', {'kind': token})}"
    """
    with start(source, {"workers": 1}) as server:
        promote(server)
        [pid] = server.worker_pids()
        ask(server, "one")
        assert "multiprocess mode" in refuse_promotion(server)
        assert ask(server, "one") == f"{pid} 2.0"
