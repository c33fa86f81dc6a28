"""Breakpoints under `rails server -u refork`, on a terminal."""

import fcntl
import os
import pty
import select
import shutil
import termios

import pytest

from cli.test_packages import RAILS
from support import ROOT, RawConnection, binary, wait_until

RACKUP = """\
require_relative "config/application"
Shop.initialize!
run(lambda do |_env|
  answer = "unchanged"
  BREAKPOINT
  [200, {}, [answer]]
end)
"""


def take_terminal():
    """As under a shell, so that only the foreground's process group may read it."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def watch(terminal, is_enough):
    """Reads what the app shows, and answers its line editor's questions about the cursor."""
    seen = bytearray()

    def has_seen_enough():
        while select.select([terminal], [], [], 0)[0]:
            seen.extend(shown := os.read(terminal, 4096))
            os.write(terminal, b"\x1b[1;1R" * shown.count(b"\x1b[6n"))
        return is_enough(seen)

    wait_until(has_seen_enough, "the terminal")


@pytest.mark.parametrize(
    ("breakpoint_call", "prompt", "leave"),
    [("binding.irb", b"irb(", b"exit"), ('require "debug"; debugger', b"(rdbg)", b"continue")],
    ids=["irb", "debug"],
)
def test_a_breakpoint_gets_the_terminal(project, breakpoint_call, prompt, leave):
    gem = project.root / "gem"
    shutil.copytree(ROOT / "packaging/gem/lib", gem / "lib")
    (gem / "libexec").mkdir()
    (gem / "libexec/refork").symlink_to(binary())
    project.env |= {"RUBYLIB": gem / "lib", "PATH": "/usr/bin:/bin", "TERM": "dumb"}
    project.write(RAILS | {"config.ru": RACKUP.replace("BREAKPOINT", breakpoint_call)})
    gems = 'gem "railties"\ngem "actionpack"\ngem "debug"\ngem "irb"\n'
    project.write({"Gemfile": gems, "refork.yml": "listen: 127.0.0.1:0\nworkers: 2\n"})
    project.run("bundle", "install", "--local")

    terminal, apps_end = pty.openpty()
    termios.tcsetwinsize(terminal, (50, 200))
    project.callback(os.close, terminal)
    project.callback(os.close, apps_end)
    command = ("ruby", "bin/rails", "server", "-u", "refork")
    project.start(*command, stdin=apps_end, stdout=apps_end, preexec_fn=take_terminal)
    with RawConnection(project.status()["listen"][0]) as connection:
        connection.send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        watch(terminal, lambda seen: prompt in seen)
        os.write(terminal, b"answer = 'chan'.upcase + 'GED'\n")
        watch(terminal, lambda seen: prompt in seen.partition(b"CHANGED")[2])
        os.write(terminal, leave + b"\n")
        watch(terminal, lambda _: select.select([connection.socket], [], [], 0)[0])
        assert connection.response().text == "CHANGED"
