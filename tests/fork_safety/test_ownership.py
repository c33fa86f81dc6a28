"""What belongs to one process is never copied, and plain state stops no refork."""

import json
import subprocess
from textwrap import dedent, indent

import pytest

from support import Server, paths, runtimes, wait_until

WSGI = """
def application(environ, start_response):
    is_own = environ["PATH_INFO"] == "/own"
    start_response("200 OK", [])
    return [str(own() if is_own else "").encode()]
"""
RACK = '\nrun ->(env) { [200, {}, [(env["PATH_INFO"] == "/own" ? own : "").to_s]] }\n'
PYTHON_IMPORTS = "import atexit, functools, os, queue, random, signal, subprocess, tempfile\n"
PYTHON_IMPORTS += "import sqlite3, threading, time, uuid, weakref\n"
RUBY_IMPORTS = "%w[digest fiddle securerandom tmpdir].each { require _1 }\n"

# Each has the kind of its finding, the end of the finding's subject, and a body for `own`.
PYTHON_PARTS = {
    "pid": ("identity", "app.state['me']", 'state["me"] = state["me"] or f"web-{os.getpid()}"'),
    "entropy": ("identity", "app.node()", "node()"),
    "hashed": ("identity", "app.py:", 'state["hash"] = state["hash"] or hash(os.urandom(8))'),
    "drawn": ("identity", "app.py:", 'state["n"] = state["n"] or random.choice("abc")'),
    "named": ("identity", "app.state['worker_id']", "claim()"),
    "block": ("identity", "app.orders.value", "orders.take()"),
    "signed-in": ("identity", "app.py:", "sign_in()"),
    "at-exit": ("buffer", "app.pending", "pending.append(1)"),
    "swapped": ("buffer", "app.audit.rows", "audit.add(1)"),
    "reserved": ("buffer", "app.tickets()", "next(tickets)"),
    "directory": ("file", "scratch", 'open(desk() + "/in", "w").close()'),
    "timer": ("timer", "ITIMER_VIRTUAL", "signal.setitimer(signal.ITIMER_VIRTUAL, 9999)"),
    "ended": ("subprocess", "false", "os.waitid(os.P_PID, job().pid, os.WEXITED | os.WNOWAIT)"),
}
PYTHON_STATE = """
    state = dict.fromkeys(["me", "hash", "n", "worker_id"])
    node = functools.cache(uuid.uuid4)
    desk = functools.cache(lambda: tempfile.mkdtemp("scratch", dir="."))
    job = functools.cache(lambda: subprocess.Popen("false"))
    sign_in = functools.cache(lambda: atexit.register(lambda: print("signed out")))
    pending = []
    atexit.register(lambda: print(pending))

    def claim():
        if state["worker_id"] is None:
            state["worker_id"] = time.time_ns()

    def reserve():
        while True:
            yield from range(1000)

    class Sequence:
        value = limit = 0

        def take(self):
            if self.value == self.limit:
                self.value, self.limit = time.time_ns(), 0
            self.value += 1

    class Audit:
        def __init__(self):
            self.rows = []

        def add(self, row):
            self.rows.append(row)
            if len(self.rows) == 500:
                rows, self.rows = self.rows, []

    tickets, orders, audit = reserve(), Sequence(), Audit()
"""
RUBY_PARTS = {
    "pid": ("identity", "$me", '$me ||= "web-#{Process.pid}"'),
    "global-pid": ("identity", "$origin", "$origin ||= Digest::MD5.hexdigest($$.to_s)"),
    "entropy": ("identity", "Ids.@prefix", "Ids.prefix"),
    "hashed": ("identity", "config.ru:", "$hash ||= SecureRandom.hex.hash"),
    "drawn": ("identity", "$tag", "$tag ||= (rand(1 << 60)).to_s(36)"),
    "named": ("identity", "$worker_id", "$worker_id ||= Time.now.nsec"),
    "block": ("identity", "Ids.@value", "Ids.take"),
    "signed-in": ("identity", "config.ru:", '$online ||= at_exit { puts "signed out" }'),
    "at-exit": ("buffer", "VIEWS", "VIEWS[:home] += 1"),
    "swapped": ("buffer", "AUDIT.@rows", "AUDIT.add(1)"),
    "reserved": ("buffer", "IN_HAND", "IN_HAND.empty? ? IN_HAND.concat([*1..99]) : IN_HAND.pop"),
    "directory": ("file", "scratch", 'File.write("#{desk}/in", "")'),
    "timer": ("timer", "ITIMER_VIRTUAL", 'SETITIMER.call(1, [0, 0, 9999, 0].pack("q*"), nil)'),
    "ended": ("subprocess", "", 'sleep 0.01 until File.read("/proc/#{job}/stat")[/ Z /]'),
}
RUBY_STATE = """
    VIEWS = Hash.new(0)
    IN_HAND = []
    SETITIMER = Fiddle::Function.new(
      Fiddle::Handle::DEFAULT["setitimer"], [Fiddle::TYPE_INT, *[Fiddle::TYPE_VOIDP] * 2], 0
    )
    def write_behind = p(VIEWS)
    at_exit { write_behind }
    def desk = $desk ||= Dir.mktmpdir(["", "scratch"], Dir.pwd)
    def job = $job ||= spawn("false")

    module Ids
      def self.prefix = @prefix ||= SecureRandom.uuid

      def self.take
        @value = Time.now.to_i if @value == @limit
        @value += 1
      end
    end

    class Audit
      def initialize = @rows = []

      def add(row)
        @rows << row
        return if @rows.size < 500

        puts @rows.join
        @rows = []
      end
    end
    AUDIT = Audit.new
"""
PYTHON_PLAIN = """
    state, history, recent, pool, cache = {"served": 0, "pid": None}, [], [], [], {}
    dice = functools.cache(random.Random)
    pem = functools.cache(lambda: tempfile.NamedTemporaryFile())
    atexit.register(lambda: print(state["served"]))

    def own():
        state["served"] += 1
        history.append(state["served"])
        if len(history) == 1:
            print(f"{os.getpid()} serves")
        recent.append(1)
        del recent[:-2]
        pool.append(pool.pop() if pool else object())
        if len(cache) == 3:
            cache.clear()
        cache[state["served"]] = uuid.uuid4()
        if state["pid"] != os.getpid():
            state["pid"] = os.getpid()
            state["client"] = uuid.uuid4()
        with tempfile.TemporaryDirectory(), open(pem().name), open("log", "a") as log:
            print(dice().random(), random.randrange(9), file=log)
        return state["client"]
"""
RUBY_PLAIN = """
    HISTORY, RECENT, POOL, CACHE = [], [], [], {}
    at_exit { puts $served }

    def client
      return $client if $pid == Process.pid

      $pid = Process.pid
      $client = SecureRandom.uuid
    end

    def own
      HISTORY << ($served = $served.to_i + 1)
      puts "#{Process.pid} serves" if HISTORY.size == 1
      RECENT.shift if RECENT.push(1).size > 2
      POOL << (POOL.pop || Object.new)
      CACHE.clear if CACHE.size == 3
      CACHE[$served] = SecureRandom.hex
      File.read(($pem ||= Tempfile.new).path)
      Dir.mktmpdir { File.write("log", [($dice ||= Random.new).rand, rand(9)].join, mode: "a") }
      client
    end
"""
PYTHON_REPORTER = """
    class Reporter:
        pid = None

        def report(self):
            if self.pid != os.getpid() and not os.path.exists("broken"):
                self.pid, self.events = os.getpid(), queue.SimpleQueue()
                threading.Thread(target=self.send, daemon=True).start()
            self.events.put(".")

        def send(self):
            while event := self.events.get():
                while os.path.exists("slow"):
                    time.sleep(0.01)
                with open("events", "a") as file:
                    file.write(event)

    own = Reporter().report
"""
RUBY_REPORTER = """
    def own
      unless $sender&.alive? || File.exist?("broken")
        $events = Queue.new
        $sender = Thread.new { deliver($events.pop) while true }
      end
      $events << "."
    end

    def deliver(event)
      sleep 0.01 while File.exist?("slow")
      File.write("events", event, mode: "a")
    end
"""
BOTH = pytest.mark.parametrize("runtime", [runtimes.PYTHON, runtimes.RUBY], ids=str)
ALL = pytest.mark.parametrize("runtime", [*runtimes.PYTHONS, *runtimes.RUBIES], ids=str)
# Requests are sampled only in a pool that reforks.
ON_COMMAND = {"workers": 1, "refork": {"after": [1_000_000], "probation": "0s"}}


def is_ruby(runtime):
    return runtime in runtimes.RUBIES


def files_of(runtime, python, ruby):
    if is_ruby(runtime):
        imports = RUBY_IMPORTS if "Fiddle" in ruby else RUBY_IMPORTS.replace(" fiddle", "")
        return {"config.ru": imports + dedent(ruby) + RACK}
    return {"app.py": PYTHON_IMPORTS + dedent(python) + WSGI}


def start(runtime, python, ruby, config=ON_COMMAND, hooks=None):
    files = files_of(runtime, python, ruby)
    if hooks:
        name = "hooks.rb" if is_ruby(runtime) else "hooks.py"
        files[name], config = dedent(hooks[is_ruby(runtime)]), {**config, "hooks": name}
    app = "config.ru" if is_ruby(runtime) else "app:application"
    return Server(app, config, runtime=runtime, files=files)


def with_parts(names=None):
    def body(parts):
        return indent(
            "\n".join(it[2] for name, it in parts.items() if name in (names or parts)), " " * 8
        )

    python = f"{PYTHON_STATE}\n    def own():\n{body(PYTHON_PARTS)}\n"
    return python, f"{RUBY_STATE}\n    def own\n{body(RUBY_PARTS)}\n    end\n"


def own(server):
    response = server.get("/own")
    assert response.status == 200, response
    return response.text


def promotes(server):
    return server.command("promote", check=False).returncode == 0


def events(server):
    path = server.directory / "events"
    return len(path.read_text()) if path.exists() else 0


@ALL
def test_each_kind_is_found_and_named(runtime):
    parts = RUBY_PARTS if is_ruby(runtime) else PYTHON_PARTS
    with start(runtime, *with_parts()) as server:
        own(server)
        written = next(server.directory.glob("*scratch/in"))
        first = written.stat().st_mtime
        wait_until(
            lambda: [own(server)] and written.stat().st_mtime > first + 0.05, "a later write"
        )
        assert not promotes(server)
        found = [(each["kind"], each["subject"]) for each in server.status()["findings"]]
        for kind, subject, _ in sorted(parts.values(), key=lambda part: -len(part[1])):
            matching = [each for each in found if each[0] == kind and subject in each[1]]
            assert matching, (kind, subject, found)
            found.remove(matching[0])
        assert found == []


@ALL
def test_plain_state_stops_no_refork(runtime):
    with start(runtime, PYTHON_PLAIN, RUBY_PLAIN) as server:
        clients = set()
        for _ in range(2):
            clients |= {own(server) for _ in range(20)}
            server.command("promote")
        assert (len(clients), server.status()["findings"]) == (2, [])


@BOTH
def test_an_identity_is_found_after_one_request_and_can_be_allowed(runtime):
    with start(runtime, *with_parts(["entropy"])) as server:
        own(server)
        assert not promotes(server)
        (finding,) = server.status()["findings"]
        assert finding["route"] == "GET /own"
        assert f"allow_state: [{json.dumps(finding['subject'])}]" in finding["fix"]
        server.configure({"fork_safety": {"allow_state": [finding["subject"]]}})
        server.command("reload")
        own(server)
        assert promotes(server)


@BOTH
def test_the_advice_of_findings_can_be_followed(runtime):
    python = """
        import app, uuid
        def after_worker_fork(server, worker):
            app.node.cache_clear()
        def before_fork(server):
            app.pending.clear()
    """
    ruby = """
        after_worker_fork { Ids.instance_variable_set(:@prefix, nil); Ids.prefix }
        before_fork { VIEWS.clear }
    """
    with start(runtime, *with_parts(["entropy", "at-exit"]), hooks=(python, ruby)) as server:
        for _ in range(3):
            own(server)
        server.command("promote")


@BOTH
def test_on_default_settings_a_worker_with_entries_keeps_its_place_and_the_rest_refork(runtime):
    config = {"workers": 3, "refork": {"after": "auto"}}
    with start(runtime, *with_parts(["swapped"]), config) as server:
        own(server)
        wait_until(lambda: [server.get("/")] and server.status()["generation"], "a refork")
        assert "rows" in server.wait_for_event("pinned")["pin"]


@BOTH
def test_a_thread_that_its_library_revives_is_excused_and_finishes_its_work(runtime):
    with start(runtime, PYTHON_REPORTER, RUBY_REPORTER, {**ON_COMMAND, "workers": 2}) as server:
        for _ in range(4):
            own(server)
        wait_until(lambda: events(server) == 4, "the events")
        server.command("promote")
        (server.directory / "slow").touch()
        own(server)
        promotes(server) or server.command("promote")
        assert "thread" in server.wait_for_event("pinned")["pin"]
        (server.directory / "slow").unlink()
        server.wait_for_full_strength(generation=2)
        assert events(server) == 5


@BOTH
def test_a_worker_fails_if_a_revived_thread_does_not_come_back(runtime):
    with start(runtime, PYTHON_REPORTER, RUBY_REPORTER) as server:
        for _ in range(4):
            own(server)
        server.command("promote")
        (server.directory / "broken").touch()
        for _ in range(2):
            own(server)
        pid = server.wait_for_event("thread_missing")["pid"]
        assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "crash"


@BOTH
def test_a_refork_is_undone_if_a_hook_does_not_start_its_thread_again(runtime):
    python = """
        import functools, threading
        start = functools.cache(threading.Thread(target=threading.Event().wait, daemon=True).start)
        def after_worker_fork(server, worker):
            start()
    """
    hooks = python, "after_worker_fork { $pulse ||= Thread.new { sleep } }"
    with start(runtime, "", "", {"workers": 2}, hooks) as server:
        assert "did not come back" in server.command("promote", check=False).stderr
        assert server.wait_for_full_strength()["generation"] == 0


@BOTH
def test_a_file_that_one_fork_evicts_is_still_there_for_the_others(runtime):
    python = """
        paths = []
        def own():
            if paths and os.path.exists("evict"):
                os.remove(paths.pop())
            paths[:] = paths or [tempfile.mkstemp(dir=".", suffix=".download")[1]]
    """
    ruby = """
        def own
          File.delete($path) if File.exist?("evict")
          $path ||= Tempfile.create(["", ".download"], Dir.pwd).tap(&:close).path
        end
    """
    with start(runtime, python, ruby) as server:
        own(server)
        (download,) = server.directory.glob("*.download")
        server.command("promote")
        (server.directory / "evict").touch()
        own(server)
        assert download.exists()
        server.command("reload")
        wait_until(lambda: not download.exists(), "the end of the lineage to remove it")


@BOTH
def test_generators_from_the_clock_and_sqlites_are_reseeded(runtime):
    python = """
        dice = functools.cache(lambda: random.Random(time.time_ns()))
        db = functools.cache(lambda: sqlite3.connect(":memory:"))
        def own():
            return f"{dice().random()} {db().execute('select random()').fetchone()[0]}"
    """
    ruby = """
        require "sqlite3"
        def own
          $db ||= SQLite3::Database.new(":memory:")
          "#{($dice ||= Random.new(Time.now.to_i)).rand} #{$db.get_first_value("select random()")}"
        end
    """
    with start(runtime, python, ruby) as server:
        own(server)
        server.command("promote")
        first = own(server).split()
        server.command("kill", 0)
        assert not set(first) & set(own(server).split())


@pytest.mark.parametrize(
    ("python", "kinds"),
    [
        (
            with_parts(["hashed", "swapped", "reserved", "directory"])[0],
            ["buffer", "buffer", "file", "identity"],
        ),
        (
            """
            libc = __import__("ctypes").CDLL(None)
            seed = functools.cache(lambda: libc.srand(libc.getpid()))
            own = lambda: (seed(), libc.rand())[1]
            """,
            ["repeat"],
        ),
        ("own = __import__('itertools').count().__next__", []),
    ],
    ids=["state", "native-generator", "counter"],
)
def test_check_finds_it_too_and_says_what_it_cannot_see(tmp_path, python, kinds):
    (tmp_path / "app.py").write_text(files_of(runtimes.PYTHON, python, "")["app.py"])
    config = {"app": "app:application", **runtimes.PYTHON.config()}
    (tmp_path / "refork.yml").write_text(json.dumps(config, default=str))
    command = [paths.binary(), "check", "--json", "--url", "/", "--url", "/own"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    report = json.loads(result.stdout)
    assert sorted(finding["kind"] for finding in report["findings"]) == kinds
    assert (result.returncode, report["reforks"]) == (int(bool(kinds)), 2)
    assert report["kept_routes"] == ["GET /own"] * ("buffer" in kinds)
    assert report["unseen"]


@pytest.mark.parametrize("runtime", runtimes.RUBIES, ids=str)
def test_a_finding_names_the_line_that_started_a_thread_beneath_a_gems_wrapper(runtime):
    ruby = """
        module Tracing
          def initialize(&block) = in_span { super { block.call } }
          def in_span = yield
        end
        Thread.prepend(Tracing)
        def own = Thread.new { sleep }
    """
    with start(runtime, "", ruby) as server:
        own(server)
        assert not promotes(server)
        assert [each["subject"] for each in server.status()["findings"]] == ["config.ru:8"]
