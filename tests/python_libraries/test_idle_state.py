"""What a library leaves behind after a call, and no fork would miss."""

import pytest

from python_libraries.library_app import ask, refork_under_load, refuse_promotion, start

LOOP = """
import asyncio, functools
loop = functools.cache(asyncio.new_event_loop)
def handle(token):
    if token == "later":
        loop().call_later(3600, print)
    return loop().run_until_complete(asyncio.sleep(0.001, token))
"""
TQDM = """
import tqdm
def handle(token):
    return "".join(tqdm.tqdm(token, disable=True))
"""
MAPPING = """
import functools, mmap
with open("counters", "wb") as file:
    file.write(bytes(8))
@functools.cache
def counters(name):
    with open(name, "a+b") as file:
        file.truncate(8)
        return mmap.mmap(file.fileno(), 8)
def handle(token):
    counters("own" if token == "own" else "counters")[0] ^= 1
    return token
"""
# The entries share one name in a finding, and `reset` looks like a flush.
POLICY = """
policy = {"default-src": ["self"], "img-src": ["self", "data"]}
def reset():
    global policy
    print(policy)
    policy = {}
def handle(token):
    return token
"""
# Each asks for the pid or for entropy as it loads.
LATE_IMPORTS = """
def handle(token):
    import fsspec, joblib, psutil
    return token
"""
# Its constructor reads the name, and sets it to an empty list.
MODEL = """
import functools
class Model:
    def __init__(self, layers):
        self.layers = list(layers)
        if not layers:
            self.layers = []
model = functools.cache(lambda: Model(["in", "out"]))
def handle(token):
    return model() and token
"""
# It refuses to work in a fork.
FILE_LOCK = """
import filelock, functools
lock = functools.cache(lambda: filelock.FileLock("lock"))
def handle(token):
    with lock():
        return token
"""
PROBE = """
import functools
@functools.cache
def has_entropy():
    try:
        os.urandom(1)
    except NotImplementedError:
        return False
    return True
def handle(token):
    return has_entropy() and token
"""


@pytest.mark.parametrize(
    "source",
    [LOOP, TQDM, MAPPING, POLICY, LATE_IMPORTS, MODEL, PROBE],
    ids=["loop", "tqdm", "mapping", "policy", "late imports", "model", "probe"],
)
def test_it_is_no_obstacle(source):
    with start(source) as server:
        assert refork_under_load(server)


@pytest.mark.parametrize(
    ("source", "token", "kind"),
    [(LOOP, "later", "descriptor"), (MAPPING, "own", "mapping"), (FILE_LOCK, "a", "identity")],
    ids=["timer", "mapping", "file lock"],
)
def test_it_is_one_if_it_is_the_workers_own(source, token, kind):
    with start(source, {"workers": 1}) as server:
        ask(server, token)
        assert kind in refuse_promotion(server)
