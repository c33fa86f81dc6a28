"""What the Ruby tests share."""

from support import APPS, CACHE, Runtime, runtimes, wait_until

RUBY_APPS = APPS / "ruby"
# Debian's async 1.30 on Ruby 3.1, and async 2 on Ruby 4.0.
OLDEST_AND_NEWEST = (runtimes.RUBY, runtimes.RUBY_4)
RAILS_7 = Runtime("rails-7.2", CACHE / "rails-7.2/ruby")
HELLO = 'run ->(_) { [200, {}, ["hello"]] }\n'


def journal(server):
    path = server.directory / "journal"
    return path.read_text().split("\n")[:-1] if path.exists() else []


def wait_for_note(server, line):
    wait_until(lambda: line in journal(server), f"{line!r} in the journal")


def begin(server, path):
    """Sends a GET, and returns the connection to read its response from."""
    connection = server.raw()
    connection.send(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    return connection


def boot_failure(serve, app="config.ru", config=None, runtime=runtimes.RUBY, **options):
    """All that a server which cannot boot has to say."""
    server = serve(app, config, runtime=runtime, wait=False, **options)
    assert server.wait_for_exit() != 0
    return server.output()


def words(event):
    return "\n".join(str(value) for value in event.values())


def obstacles(server):
    """All that the server has to say once it has refused a promotion."""
    assert server.command("promote", check=False).returncode != 0
    return "\n".join(words(finding) for finding in server.status()["findings"])


def line_of(app, text):
    """`file:line` of the line that has this text."""
    lines = app.read_text().split("\n")
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"{app.name}:{number}"
