"""The mold fills the holes of glibc's heap and of jemalloc's, and of no other."""

import resource
import sysconfig
from pathlib import Path

import pytest

from support import runtimes

LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
MIB = 1 << 20
# Leaves 20,000 holes, and answers with how many blocks the mold has taken from glibc and jemalloc.
APP = """
KEPT = Array.new(80_000) { "x" * 900 }.each_slice(4).map { |freed, *kept| freed.clear && kept }
taken = ->(holes) { holes.instance_variable_get(:@fillers).bytesize / 8 }
run ->(_) { [200, {}, [[Refork::MallocHoles, Refork::JemallocHoles].map(&taken).inspect]] }
"""


def taken_after_a_refork(serve, env, stack):
    def set_limits():
        # So that a mold which allocates without end fails, and the machine does not.
        resource.setrlimit(resource.RLIMIT_DATA, (1536 * MIB, 1536 * MIB))
        resource.setrlimit(resource.RLIMIT_STACK, (stack, resource.RLIM_INFINITY))

    config, files = {"workers": 1, "env": env}, {"config.ru": APP}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files=files, preexec_fn=set_limits)
    molds = [Path(f"/proc/{server.status()['mold']['pid']}/status").read_text()]
    server.command("promote")
    mold = server.wait_for_full_strength(generation=1)["mold"]["pid"]
    molds.append(Path(f"/proc/{mold}/status").read_text())
    assert env.get("LD_PRELOAD", "") in Path(f"/proc/{mold}/maps").read_text()
    for status in molds:
        assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < 200 * MIB
    return server.get().json()


either_layout = pytest.mark.parametrize(
    "stack", [8 * MIB, resource.RLIM_INFINITY], ids=["usual-stack", "unlimited-stack"]
)


@either_layout
@pytest.mark.parametrize("name", ["mimalloc.so.2", "tcmalloc_minimal.so.4"])
def test_another_allocator_is_left_alone(serve, name, stack):
    library = (LIBRARIES / f"lib{name}").resolve(strict=True)
    assert taken_after_a_refork(serve, {"LD_PRELOAD": str(library)}, stack) == [0, 0]


@either_layout
def test_jemallocs_holes_are_filled(serve, stack):
    library = (LIBRARIES / "libjemalloc.so.2").resolve(strict=True)
    glibc, jemalloc = taken_after_a_refork(serve, {"LD_PRELOAD": str(library)}, stack)
    assert glibc == 0
    assert 10_000 < jemalloc < 200_000


@either_layout
def test_glibcs_holes_are_filled(serve, stack):
    assert 10_000 < taken_after_a_refork(serve, {}, stack)[0] < 200_000


@either_layout
@pytest.mark.parametrize("tunable", ["mmap_threshold=4096", "hugetlb=2", "top_pad=67108864"])
def test_a_tuned_glibc_is_filled_within_bounds(serve, tunable, stack):
    env = {"GLIBC_TUNABLES": f"glibc.malloc.{tunable}"}
    assert taken_after_a_refork(serve, env, stack)[0] < 200_000
