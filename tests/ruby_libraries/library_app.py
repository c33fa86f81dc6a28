"""An app around one library, and the steps that its tests share."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from support import CACHE, Runtime, runtimes, wait_until
from support.paths import required
from support.steps import assert_promotion_refused, promote


@dataclass(frozen=True)
class Release(Runtime):
    """The gems that scripts/setup has unpacked into `tree`."""

    tree: str = ""

    @property
    def env(self):
        root = required(CACHE / self.tree)
        patterns = ("gems/*/lib", "gems/*/lib/concurrent-ruby", "extensions/*/*/*")
        gems = root.glob("usr/**/rubygems-integration/*")
        folders = [folder for home in gems for each in patterns for folder in home.glob(each)]
        folders += root.glob("usr/lib/*/vendor_ruby")
        folders += root.glob("usr/lib/*/ruby/vendor_ruby/*")
        native = [root, *root.glob("usr/lib/*-linux-*")]
        return {
            "RUBYLIB": ":".join(map(str, folders)),
            "LD_LIBRARY_PATH": ":".join(map(str, native)),
        }


DEBIAN_12 = Runtime("debian-12", runtimes.RUBY.interpreter)
DEBIAN_13 = Release("debian-13", CACHE / "ruby-3.3/bin/ruby", tree="ruby-clients-13")
DEBIAN_14 = Release("debian-14", CACHE / "ruby-3.3/bin/ruby", tree="ruby-clients-14")

# The library's code defines `ask(word)`, which returns the word by way of the library.
APP = """
run(lambda do |env|
  word = env["QUERY_STRING"]
  answer =
    case env["PATH_INFO"]
    when "/ask" then ask(word).tap { sleep 0.005 }
    when "/background" then Thread.new { File.write("answer", ask(word)) } && "started"
    when "/eval" then eval(env["rack.input"].read)
    end
  [200, {}, ["#{Process.pid} #{answer}"]]
end)
"""
# No library may look for a proxy, credentials or a host's metadata.
SEALED = {"no_proxy": "*", "http_proxy": "", "AWS_EC2_METADATA_DISABLED": "true"}


def start(serve, runtime, code, config=None, **env):
    config = {
        "env": {**SEALED, **{name: str(value) for name, value in env.items()}},
        **(config or {}),
    }
    return serve("config.ru", config, runtime=runtime, files={"config.ru": code + APP})


def call(server, path, body=b""):
    """The pid that answered, and its answer."""
    response = server.post(path, body)
    assert response.status == 200
    pid, _, answer = response.text.partition(" ")
    return int(pid), answer


def evaluate(server, code):
    return call(server, "/eval", code.encode())[1]


def ask_every_worker(server):
    """Checks concurrent answers until each worker has given some. Returns their number."""
    silent, asked = set(server.worker_pids()), []

    def ask(_):
        asked.append(word := uuid.uuid4().hex)
        pid, answer = call(server, f"/ask?{word}")
        assert answer == word
        return pid

    def all_have_answered():
        with ThreadPoolExecutor(6) as clients:
            silent.difference_update(clients.map(ask, range(12)))
        return not silent

    wait_until(all_have_answered, "every worker to answer")
    return len(asked)


def use_through_generations(server, last=2):
    """Uses the library in every worker of each generation, with no finding. Returns how often."""
    asked = ask_every_worker(server)
    for _ in range(last):
        promote(server)
        asked += ask_every_worker(server)
    assert server.events("finding") == []
    assert [each for each in server.events() if "the adapter for" in str(each)] == []
    return asked


def refused_findings(server):
    """Asks to promote the only worker, which must be unfit. Returns all that the findings say."""
    assert_promotion_refused(server)
    server.wait_for_event("promotion_failed")
    return str(server.events("finding"))
