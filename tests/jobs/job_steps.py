"""Steps that the tests of job processes share."""

from support import wait_until


def running(server, count=1):
    """The job processes, once that many run and no other is there."""

    def settled(status):
        return [job["state"] for job in status["jobs"]] == ["running"] * count and status["jobs"]

    return server.wait_until(settled, f"{count} job processes to run")


def pids(server, count=1):
    return [job["pid"] for job in running(server, count)]


def lines(server, name, count=1):
    """Of a file that jobs append to, once it has that many."""
    path = server.directory / name

    def read():
        found = path.read_text().split("\n")[:-1] if path.exists() else []
        return len(found) >= count and found

    return wait_until(read, f"{count} lines in {name}")
