"""The levers that keep workers on their mold's pages, and what an app may never notice of them."""

import sysconfig
from pathlib import Path
from textwrap import dedent

import pytest

from support import CACHE, Runtime, runtimes
from support.generations import assert_old_garbage_is_bounded, copied_by_a_refork, mold_sizes
from support.python_apps import run, start

NEWEST = runtimes.PYTHON_NEWEST
FREE_THREADED = Runtime("python-free-threaded", CACHE / "python-free-threaded/bin/python")
DEBUG = Runtime("python-debug", Path("/usr/bin/python3-dbg"))
WITH_IMMORTALS = pytest.mark.parametrize("runtime", [runtimes.PYTHON_3_13, NEWEST], ids=str)
JEMALLOC = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libjemalloc.so.2")
LEVERS = ["fill_holes", "immortal_objects", "small_pages", "trim"]
MIB = 1 << 20

PROGRAM = """
import collections, functools, sys, types, weakref
from refork.sharing import malloc_holes, pool_holes

def is_immortal(target):
    "A free-threaded build has far higher counts for mortal objects too."
    return 1 << 31 <= sys.getrefcount(target) < 1 << 33

def filled():
    return {"pools": any(pool_holes._fillers), "malloc": bool(malloc_holes._fillers)}

ended = []

class Resource:
    def __init__(self, name):
        self.name = name

    def __del__(self):
        ended.append(self.name)
"""


def probe(config=None, *, more="", runtime=NEWEST):
    """The program is a module, as an app's code is."""
    boot = "import json, sys, program\nfrom program import filled, is_immortal"
    files = {"program.py": PROGRAM + dedent(more), "boot.py": boot}
    return start("probe", config, files=files, runtime=runtime)


def promote(server, times=1):
    for _ in range(times):
        server.command("promote")


@pytest.mark.parametrize(
    ("runtime", "env", "missing", "filled"),
    [
        (NEWEST, {}, [], ["pools", "malloc"]),
        (runtimes.PYTHON_3_13, {}, [], ["pools", "malloc"]),
        (runtimes.PYTHON_OLDEST, {}, ["immortal_objects"], ["pools", "malloc"]),
        (runtimes.PYTHON, {}, ["immortal_objects"], ["pools", "malloc"]),
        (FREE_THREADED, {}, ["immortal_objects"], ["malloc"]),
        (DEBUG, {}, ["immortal_objects"], ["malloc"]),
        (NEWEST, {"PYTHONMALLOC": "mimalloc"}, [], ["malloc"]),
        (NEWEST, {"PYTHONDEVMODE": "1"}, [], ["malloc"]),
        (NEWEST, {"LD_PRELOAD": JEMALLOC}, ["trim"], ["pools"]),
        (NEWEST, {"LD_PRELOAD": JEMALLOC, "PYTHONMALLOC": "malloc"}, ["fill_holes", "trim"], []),
    ],
    ids=str,
)
def test_a_lever_is_used_only_where_it_knows_the_runtime(runtime, env, missing, filled):
    with probe({"env": env}, runtime=runtime) as server:
        promote(server, 2)
        assert server.status()["sharing"] == [name for name in LEVERS if name not in missing]
        code = "result = [is_immortal(json.dumps), [k for k, v in filled().items() if v]]"
        assert run(server, code) == ["immortal_objects" not in missing, filled]


@pytest.mark.parametrize("lever", LEVERS)
def test_each_lever_has_its_own_switch(lever):
    code = """
        import ctypes
        result = {
            "fill_holes": any(filled().values()),
            "immortal_objects": is_immortal(json.dumps),
            "small_pages": ctypes.CDLL(None).prctl(42, 0, 0, 0, 0) > 0,
        }
    """
    with probe({"sharing": {lever: "off"}}) as server:
        promote(server)
        assert server.status()["sharing"] == [name for name in LEVERS if name != lever]
        in_force = run(server, code)
        assert not in_force.pop(lever, False)
        # An older Linux needs nothing done, unless it hands out huge pages unasked.
        assert all(value for name, value in in_force.items() if name != "small_pages")


@WITH_IMMORTALS
def test_whatever_an_app_drops_is_finalized_as_ever(runtime):
    holders = """
        def closure(held):
            return lambda: held

        def with_default(held):
            def function(argument=held): ...
            return function

        def with_attribute(held):
            def function(): ...
            function.held = held
            return function

        def with_constant(held):
            def function(): ...
            function.__code__ = function.__code__.replace(co_consts=(None, held))
            return function

        def cached(held):
            function = functools.lru_cache(lambda key: waiting.pop())
            waiting = [held]
            function(0)
            return function

        HOLDERS = {
            "itself": lambda held: held,
            "tuple": lambda held: ("text", (held,)),
            "frozenset": lambda held: frozenset([held]),
            "dict": lambda held: {"entry": ("text", held)},
            "instance": lambda held: types.SimpleNamespace(held=held),
            "method": lambda held: held.__init__,
            "builtin": lambda held: held.__sizeof__,
            "partial": lambda held: functools.partial(print, held),
            "property": lambda held: property(closure(held)),
            "class": lambda held: type("Made", (), {"held": held}),
            "closure": closure,
            "default": with_default,
            "attribute": with_attribute,
            "constant": with_constant,
            "cached": cached,
        }

        def make(age):
            for kind, holder in HOLDERS.items():
                globals()[f"{age}_{kind}"] = holder(Resource(f"{age}_{kind}"))

        make("boot")
    """
    with probe(more=holders, runtime=runtime) as server:
        run(server, "program.make('warm')")
        promote(server, 4)
        kinds = run(server, "result = list(program.HOLDERS)")
        names = [f"{age}_{kind}" for age in ("boot", "warm") for kind in kinds]
        assert run(server, "result = [program.ended, is_immortal(json.dumps)]") == [[], True]
        run(server, f"for name in {names}: delattr(program, name)\n__import__('gc').collect()")
        assert sorted(run(server, "result = program.ended")) == sorted(names)


@WITH_IMMORTALS
def test_a_library_may_export_a_class_that_is_not_ready(runtime):
    boot = """
        import contextlib, json

        class Unfinished(type):
            def mro(cls):
                json.Unready = cls
                raise NotImplementedError

        with contextlib.suppress(NotImplementedError):
            Unfinished("Unready", (), {"__module__": "json"})
    """
    with probe(more=boot, runtime=runtime) as server:
        assert run(server, "result = is_immortal(json.JSONDecoder)")
        assert not server.events(level="error")


def test_an_app_is_served_even_if_its_objects_cannot_be_made_immortal():
    boot = "sys.modules['refork.sharing.immortals']._MOLDS = None"
    with probe(more=boot) as server:
        promote(server)
        assert run(server, "result = 1") == 1
        assert "making objects immortal: TypeError" in server.events(level="error")[0]["message"]


@WITH_IMMORTALS
def test_weak_references_still_end(runtime):
    boot = """
        def listen():
            def receiver(): ...
            return receiver

        class Descriptor:
            def __get__(self, instance, owner): ...

        sys.modules["plugin"] = types.ModuleType("plugin")
        receiver, descriptor, members = listen(), Descriptor(), frozenset(["a", "b", str(id(0))])
        code = compile("1 + 1", "made", "eval")
        plugin = weakref.ref(sys.modules["plugin"])
        watched = [*map(weakref.ref, [receiver, descriptor, members, code]), plugin]
    """
    drop = """
        for name in ("receiver", "descriptor", "members", "code"):
            delattr(program, name)
        del sys.modules["plugin"]
        result = [each() is None for each in program.watched]
    """
    with probe(more=boot, runtime=runtime) as server:
        promote(server, 4)
        assert run(server, drop) == [True] * 5


@WITH_IMMORTALS
def test_the_apps_own_functions_and_classes_go_when_it_reloads_them(runtime):
    boot = """
        def receiver(): ...

        class Plugin(collections.UserDict): ...
    """
    reload = """
        import gc, importlib, weakref
        watched = [weakref.ref(program.receiver), weakref.ref(program.Plugin)]
        importlib.reload(program)
        at_once = watched[0]() is None
        gc.collect()
        result = [at_once, watched[1]() is None]
    """
    with probe(more=boot, runtime=runtime) as server:
        promote(server, 2)
        assert run(server, reload) == [True, True]


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_the_collectors_functions_show_the_app_what_a_mold_has_frozen(runtime):
    looks = {
        "gc.get_referrers(program.marker)": "any(each is program.holder for each in seen)",
        "gc.get_objects()": "any(each is program.holder for each in seen)",
        "program.holder.append(program.holder), delattr(program, 'holder'), gc.collect()": (
            "program.ended == ['cycle']"
        ),
    }
    with probe(runtime=runtime) as server:
        run(server, "program.marker = object()")
        run(server, "program.holder = [program.marker, program.Resource('cycle')]")
        for look, check in looks.items():
            promote(server)
            assert run(server, f"import gc; seen = {look}; result = {check}"), look


def test_a_refork_copies_none_of_a_large_heap():
    boot = "catalog = [{'tags': [str(number)]} for number in range(300_000)]"
    with probe({"refork": {"probation": "1h"}}, more=boot) as server:
        assert copied_by_a_refork(server) < 0.15


def test_the_old_garbage_of_a_churning_cache_stays_bounded():
    boot = """
        catalog = [{"name": f"item {number}"} for number in range(50_000)]
        cache, made = collections.OrderedDict(), 10**6

        def churn():
            "Each entry is a cycle, and lasts for 2 generations."
            global made
            for made in range(made + 1, made + 1001):
                entry = [f"text {made}" * (made % 80), made * 1.5, lambda value=made: value]
                entry.append(entry)
                cache[f"key {made}"] = entry
                if len(cache) > 2000:
                    cache.popitem(last=False)
    """
    with probe({"refork": {"probation": "1ms"}}, more=boot) as server:
        sizes = mold_sizes(server, 80, lambda: run(server, "program.churn()"))
        assert_old_garbage_is_bounded(server, sizes)


def test_a_few_survivors_of_each_generation_take_no_page_each():
    with probe({"refork": {"probation": "1ms"}}, more="kept = []") as server:
        keep = "program.kept += [bytes(600) for _ in range(600)][::10]"
        sizes = mold_sizes(server, 40, lambda: run(server, keep))
    # They take 1 MiB, and the blocks among which they were made 11.
    assert sizes[-1] < sizes[10] + 4 * MIB
