"""Random generators: those without a seed differ between workers, and the others do not."""

import pytest

from support import runtimes
from support.python_apps import probe, run, seen_by_new_workers

STANDARD = {
    "random.Random()": True,
    "Dice()": True,
    "after(random.Random(1), 'seed')": True,
    "random.Random(0)": False,
    "after(random.Random(), 'seed', 1)": False,
    "copy.deepcopy(random.Random(1))": False,
}
NUMPY = {
    "default_rng()": True,
    "default_rng().spawn(1)[0]": True,
    "RandomState()": True,
    "after(RandomState(), 'normal')": True,
    "Generator(Philox())": True,
    "default_rng(0)": False,
    "default_rng(2**127 + 1)": False,
    "RandomState(1)": False,
    "after(RandomState(), 'seed', 1)": False,
    "copy.deepcopy(RandomState(1))": False,
    "restored(default_rng(1))": False,
    "after(RandomState(), 'rand', 100_000)": True,
}
BOOT = """
import copy, random

class Dice(random.Random): ...

def after(generator, method, *arguments):
    getattr(generator, method)(*arguments)
    return generator

def restored(saved):
    generator = default_rng()
    generator.bit_generator.state = saved.bit_generator.state
    return generator

def make():
    return {{source: eval(source) for source in {sources}}}

def draw(generator):
    return generator.normal() if hasattr(generator, "normal") else generator.random()

def in_new_worker():
    return [{{source: draw(each) for source, each in made.items()}} for made in (early, late)]

{imports}
early = make()
"""
FROM_NUMPY = "from numpy.random import Generator, Philox, RandomState, default_rng"


@pytest.mark.parametrize(
    ("runtime", "differs", "imports"),
    [
        (runtimes.PYTHON_OLDEST, STANDARD, ""),
        (runtimes.PYTHON_NEWEST, STANDARD, ""),
        (runtimes.PYTHON, NUMPY, FROM_NUMPY),
    ],
    ids=["oldest", "newest", "numpy"],
)
def test_only_generators_without_a_seed_are_reseeded(runtime, differs, imports):
    boot = BOOT.format(sources=list(differs), imports=imports)
    with probe(boot=boot, runtime=runtime) as server:
        run(server, "global late; late = make()")
        for one, other in zip(*seen_by_new_workers(server), strict=True):
            assert {source: one[source] != other[source] for source in differs} == differs


def test_the_global_generators_differ_even_with_a_seed():
    boot = """
        import random, numpy.random
        random.seed(1), numpy.random.seed(1)
        def in_new_worker():
            return random.random(), numpy.random.random()
    """
    with probe(boot=boot) as server:
        one, other = seen_by_new_workers(server)
        assert len({*one, *other}) == 4


def test_a_pickled_generator_needs_no_refork():
    with probe(boot="import pickle, numpy.random") as server:
        assert not run(server, "result = b'refork' in pickle.dumps(numpy.random.default_rng())")


def test_a_state_that_was_set_is_never_reseeded():
    boot = """
        from numpy.random import RandomState
        def restored():
            generator = RandomState()
            generator.set_state(RandomState(1).get_state())
            return generator
        early = restored()
        def in_new_worker():
            return early.rand()
    """
    with probe(boot=boot) as server:
        one, other = seen_by_new_workers(server)
        assert one == other
        run(server, "global late; late = restored()")
        assert "RandomState" in server.command("promote", check=False).stderr
