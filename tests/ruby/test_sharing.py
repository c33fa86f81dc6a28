"""The levers that keep workers on their mold's pages. Those for allocators are tested apart."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import runtimes, wait_until
from support.generations import assert_old_garbage_is_bounded, copied_by_a_refork, mold_sizes

LEVERS = ["defer_major_gc", "early_jit", "fill_holes", "trim"]
# So that the pool may refork, and does so only on command.
REFORKING = {"refork": {"after": [10**9], "probation": "100ms"}}
NEW_RUBIES = pytest.mark.parametrize("runtime", [runtimes.RUBY_3_4, runtimes.RUBY_4], ids=str)
JIT_RUBIES = pytest.mark.parametrize(
    "runtime", [runtimes.RUBY_3_3, runtimes.RUBY_3_4, runtimes.RUBY_4], ids=str
)
APP = """
require "json"
TOP = binding
run ->(env) { [200, {}, [JSON.generate([TOP.eval(env["rack.input"].read)])]] }
"""
# At which call YJIT compiles a new method.
THRESHOLD = """
RubyVM::YJIT.enable
compiled = -> { RubyVM::YJIT.runtime_stats[:compiled_iseq_count] }
subject = Object.new
subject.instance_eval("def fresh = 1")
500.times { compiled.call }
calls = 0
while calls < 500
  calls += 1
  before = RubyVM::YJIT.runtime_stats[:compiled_iseq_count]
  subject.fresh
  break if RubyVM::YJIT.runtime_stats[:compiled_iseq_count] > before
end
calls
"""


@pytest.fixture
def probe(serve):
    def start(config=REFORKING, runtime=runtimes.RUBY_4, files=None):
        files = {"config.ru": APP, **(files or {})}
        return serve("config.ru", config, runtime=runtime, files=files)

    return start


def run(server, code):
    response = server.post("/", code.encode())
    assert response.status == 200, response
    return response.json()[0]


@NEW_RUBIES
def test_yjit_compiles_early_and_is_turned_on_by_the_app_alone(probe, runtime):
    server = probe(runtime=runtime)
    server.command("promote")
    assert server.status()["sharing"] == LEVERS
    assert run(server, "RubyVM::YJIT.enabled?") is False
    assert run(server, THRESHOLD) == 3


@JIT_RUBIES
def test_yjit_compiles_what_requests_run_and_not_what_the_boot_ran(probe, runtime):
    boot = """
def compiled = RubyVM::YJIT.runtime_stats[:compiled_iseq_count]
200.times { |n| eval("def at_boot_#{n} = #{n}") }
def call_all(times) = 200.times { |n| times.times { send(:"at_boot_#{n}") } }
before = compiled
call_all(40)
AT_BOOT = compiled - before
"""
    config = {**REFORKING, "env": {"RUBYOPT": "--yjit"}}
    server = probe(config, runtime, {"config.ru": boot + APP})
    server.command("promote")
    assert run(server, "AT_BOOT") < 20
    assert run(server, "before = compiled; call_all(3); compiled - before") >= 200


@pytest.mark.parametrize(
    ("config", "threshold"),
    [
        ({**REFORKING, "sharing": {"early_jit": "off"}}, 30),
        ({"refork": {"after": "off"}}, 30),
        ({**REFORKING, "env": {"RUBYOPT": "--yjit-call-threshold=30"}}, 30),
        ({**REFORKING, "env": {"RUBYOPT": "--yjit-call-threshold=7"}}, 7),
        ({**REFORKING, "env": {"RUBYOPT": "--yjit-mem-size=64"}}, 30),
    ],
    ids=["switch", "no-reforks", "default-by-choice", "other-threshold", "memory-limit"],
)
def test_yjit_is_left_as_the_user_has_set_it(probe, config, threshold):
    server = probe(config)
    assert "early_jit" not in server.status()["sharing"]
    assert run(server, THRESHOLD) == threshold


def test_the_app_can_choose_a_threshold_itself(probe):
    server = probe(files={"config.ru": f"RubyVM::YJIT.enable(call_threshold: 9)\n{APP}"})
    server.command("promote")
    assert run(server, THRESHOLD) == 9


@pytest.mark.parametrize("lever", LEVERS)
def test_each_lever_has_its_own_switch(probe, lever):
    server = probe({**REFORKING, "sharing": {lever: "off"}})
    server.command("promote")
    assert server.status()["sharing"] == [name for name in LEVERS if name != lever]
    taken = "!Refork::MallocHoles.instance_variable_get(:@fillers).empty?"
    assert run(server, taken) == (lever != "fill_holes")


def test_a_gemfile_needs_no_fiddle_and_the_app_gains_none(probe):
    server = probe(files={"Gemfile": ""})
    server.command("promote")
    assert server.status()["sharing"] == LEVERS
    assert "fiddle" not in server.output()
    assert run(server, "defined?(Fiddle)") is None
    assert run(server, "begin; require 'fiddle'; rescue LoadError; 'refused'; end") == "refused"


@JIT_RUBIES
def test_a_size_of_slot_that_keeps_forcing_major_collections_gets_room(probe, runtime):
    # Each request's objects grow old, and die with the next.
    request = """
        $kept = Array.new(3_500) { "x" * 100 }
        3.times { GC.start(full_mark: false) }
        finish = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + 0.03
        nil while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < finish
        GC.stat_heap.values.find { _1[:slot_size] == 160 }[:heap_eden_slots]
    """
    heap_of_an_app = "$loaded = Array.new(400_000) { Object.new } + Array.new(40_000) { 'x' * 100 }"
    server = probe(runtime=runtime, files={"config.ru": heap_of_an_app + APP})
    # Ruby by itself stays at 70,000 or fewer.
    wait_until(lambda: run(server, request) > 80_000, "half of the slots to be free")


@pytest.mark.parametrize(
    "runtime", [runtimes.RUBY, runtimes.RUBY_3_3, runtimes.RUBY_3_4, runtimes.RUBY_4], ids=str
)
def test_an_idle_thread_keeps_nothing_of_its_last_request(serve, runtime):
    app = """
        require "rack/body_proxy"
        RubyVM::YJIT.enable if defined?(RubyVM::YJIT.enable)
        Controller = Class.new
        run lambda { |env|
          env["controller"] = Controller.new
          GC.start if env["PATH_INFO"] == "/count"
          [200, {}, Rack::BodyProxy.new([ObjectSpace.each_object(Controller).count.to_s]) { env }]
        }
    """
    config = {"workers": 1, "threads": 4}
    server = serve("config.ru", config, runtime=runtime, files={"config.ru": app})
    counts = [server.get("/count" if number % 10 == 9 else "/").text for number in range(400)]
    # One before it may not be through yet.
    assert counts[9::10].count("1") >= 30


@NEW_RUBIES
def test_major_collections_fall_between_requests(probe, runtime):
    # Each request keeps objects for long enough that they grow old.
    request = """
        before = GC.stat(:major_gc_count)
        ($kept ||= []) << Array.new(2_000) { Object.new }
        $kept.shift if $kept.size > 10
        finish = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + 0.03
        nil while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < finish
        [Process.pid, before, GC.stat(:major_gc_count) - before]
    """
    heap_of_an_app = "$loaded = Array.new(200_000) { Object.new }"
    server = probe(runtime=runtime, files={"config.ru": heap_of_an_app + APP})
    server.command("promote")
    answers = [run(server, request) for _ in range(200)]
    assert len({(pid, before) for pid, before, _ in answers}) > len({a[0] for a in answers})
    assert [inside for _, _, inside in answers if inside] == []


def test_a_few_survivors_of_each_generation_take_no_page_each(probe):
    server = probe({"workers": 1, "refork": {"after": [10**9], "probation": "1ms"}})
    keep = "($kept ||= []).concat(Array.new(600) { 'x' * 700 }.each_slice(10).map(&:first)).size"
    sizes = mold_sizes(server, 40, lambda: run(server, keep))
    # They take 1.2 MiB, and the blocks among which they were made 12.
    assert max(sizes[10:]) < sizes[10] + (3 << 20)


@pytest.mark.parametrize("runtime", [runtimes.RUBY, runtimes.RUBY_4], ids=str)
def test_no_object_moves_and_a_promotion_runs_no_major_collection(probe, runtime):
    heap = "CATALOG = Array.new(300_000) { |n| { name: n.to_s } }"
    config = {"workers": 1, "refork": {"after": [10**9], "probation": "1h"}}
    server = probe(config, runtime, {"config.ru": heap + APP})
    counts = "GC.stat.values_at(:compact_count, :major_gc_count)"
    compactions, majors = run(server, counts)
    assert copied_by_a_refork(server) < 0.2
    assert [compactions, *run(server, counts)] == [0, 0, majors]


@pytest.mark.parametrize("runtime", [runtimes.RUBY, runtimes.RUBY_4], ids=str)
def test_the_old_garbage_of_a_churning_cache_stays_bounded(probe, runtime):
    heap = "CATALOG = Array.new(100_000) { |n| { name: n.to_s } }"
    config = {"workers": 1, "refork": {"after": [10**9], "probation": "1ms"}}
    server = probe(config, runtime, {"config.ru": heap + APP})
    churn = (
        "($cache ||= []).push(Array.new(2_000) { 'x' * 700 }).shift([$cache.size - 2, 0].max).size"
    )
    assert_old_garbage_is_bounded(server, mold_sizes(server, 50, lambda: run(server, churn)))


def test_of_a_boots_workers_only_one_compiles_early(probe):
    server = probe({**REFORKING, "workers": 3}, files={"config.ru": APP})
    with ThreadPoolExecutor(3) as clients:
        # Each waits for the others, so that all three workers answer.
        meet = "File.write('met', '.', mode: 'a'); sleep 0.01 until File.size('met') == 3\n"
        thresholds = clients.map(lambda _: run(server, meet + THRESHOLD), range(3))
    assert sorted(thresholds) == [3, 30, 30]
    server.command("promote")
    assert run(server, THRESHOLD.replace("RubyVM::YJIT.enable\n", "")) == 3
