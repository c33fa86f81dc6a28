"""What the boot started lives as long as its lineage, and no longer."""

import os
import signal

from support import wait_until
from support.python_apps import lines, probe, run

SCHEDULER = """
    import threading, time

    def tick():
        while True:
            with open("ticks", "a") as file:
                print(os.getpid(), file=file)
            time.sleep(0.02)

    threading.Thread(target=tick, daemon=True).start()
"""


def tickers(server):
    start = len(lines(server, "ticks"))
    wait_until(lambda: len(lines(server, "ticks")) > start + 10, "ten more ticks")
    return set(map(int, lines(server, "ticks")[start:]))


def wait_for_molds(server, count):
    return server.wait_until(lambda it: len(it["molds"]) == count and it, f"{count} molds")


def test_the_root_stays_for_a_thread_until_a_reload():
    with probe(boot=SCHEDULER) as server:
        root = server.status()["mold"]["pid"]
        for _ in range(3):
            server.command("promote")
        wait_for_molds(server, 2)
        assert tickers(server) == {root}
        server.command("reload")
        assert tickers(server) >= {wait_for_molds(server, 1)["mold"]["pid"]}
        assert root not in tickers(server)


def test_a_root_with_nothing_running_leaves():
    with probe() as server:
        server.command("promote")
        assert wait_for_molds(server, 1)["molds"][0]["generation"] == 1


def test_a_root_that_dies_is_booted_again():
    with probe(boot=SCHEDULER) as server:
        root = server.status()["mold"]["pid"]
        server.command("promote")
        os.kill(root, signal.SIGKILL)
        status = server.wait_until(lambda it: it["lineage"] == 1 and it["mold"] and it)
        assert tickers(server) == {status["mold"]["pid"]}
        assert server.events("changed_code") == []


def test_a_recovery_boot_of_changed_files_says_so():
    with probe() as server:
        with (server.directory / "probe.py").open("a") as source:
            source.write("\n")
        os.kill(server.status()["mold"]["pid"], signal.SIGKILL)
        assert server.wait_for_event("changed_code")["path"].endswith("probe.py")


def test_the_service_worker_is_replaced_at_a_reload_and_not_at_a_refork():
    with probe(hooks="def before_service_worker_ready(server, service): pass") as server:
        service = server.wait_until(lambda status: status["service"])["pid"]
        server.command("promote")
        assert wait_for_molds(server, 1)["service"]["pid"] == service
        server.command("reload")
        assert server.wait_for_event("service_exit")["pid"] == service
        assert server.wait_until(lambda status: status["service"])["lineage"] == 1


def test_a_recovery_boot_does_not_follow_a_moved_symlink(tmp_path):
    with probe() as server:
        current = tmp_path / "current"
        current.symlink_to(server.directory)
        server.configure({"directory": current})
        server.command("reload")
        current.unlink()
        current.symlink_to(tmp_path)
        os.kill(server.status()["mold"]["pid"], signal.SIGKILL)
        server.wait_until(lambda it: it["lineage"] == 2 and it["mold"])
        server.command("kill", 0)
        assert run(server, "result = os.getcwd()") == str(server.directory)
