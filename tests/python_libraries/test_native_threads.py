"""Libraries whose threads Python does not see. Only OpenBLAS's come back after a fork."""

import pytest

from python_libraries.library_app import ask, echo, refork_under_load, refuse_promotion, start
from support import Load, is_alive, wait_until
from support.mocks.grpc import grpc_echo
from support.steps import promote

# However few CPUs the machine has.
POOLS = {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2", "POLARS_MAX_THREADS": "2"}
OPENBLAS = """
    import numpy
    from scipy.linalg.blas import dgemm

    def handle(token):
        ones = numpy.ones((150, 150))
        assert (ones @ ones)[0, 0] == dgemm(1, ones, ones)[0, 0] == 150
        assert len(os.listdir("/proc/self/task")) >= min(2, len(os.sched_getaffinity(0)))
        return token
"""
# Each defines `compute`, which starts threads that no fork has.
UNFIT = {
    "gomp": """
        import numpy
        from sklearn.cluster import KMeans

        def compute():
            points = numpy.arange(4000.0).reshape(-1, 2)
            model = KMeans(2, init=points[:2], n_init=1, max_iter=1)
            return len(model.fit(points).cluster_centers_)
    """,
    "polars": """
        import polars

        def compute():
            rows = polars.DataFrame({"key": [1, 2] * 50_000})
            return len(rows.group_by("key").len().sort("key"))
    """,
    "grpc": """
        from functools import cache
        import grpc

        @cache
        def channel():
            return grpc.insecure_channel(os.environ["GRPC"], [("grpc.enable_http_proxy", 0)])

        def compute():
            return channel().unary_unary("/test/echo")(b"2", timeout=30).decode()
    """,
}
ADVICE = {"gomp": "OMP_NUM_THREADS=1", "polars": "not in a hook", "grpc": "on first use"}
ROUTES = """
        def handle(token):
            return compute() if token == "compute" else token
"""


def test_openblas_is_no_obstacle_and_keeps_no_root():
    with start(OPENBLAS, wrapper="handle('at the boot')", **POOLS) as server:
        root = server.status()["mold"]["pid"]
        refork_under_load(server, 1)
        wait_until(lambda: not is_alive(root), "the boot's mold to leave")


def test_grpc_is_no_obstacle_without_a_channel():
    source = """
        def handle(token):
            import grpc
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter
            return token
    """
    with start(source) as server:
        assert refork_under_load(server, 1) >= 40


@pytest.mark.parametrize("library", UNFIT)
def test_a_route_with_threads_that_do_not_come_back_is_kept_from_the_heir(library):
    def compute_or_echo(client, number):
        if number % 4:
            return echo(client, number)
        assert client.get("/compute").text == "2"
        return None

    def names_the_route(status):
        return any(library in str(each) and "/compute" in str(each) for each in status["findings"])

    config = {"workers": 3, "refork": {"after": [10, "stop"]}}
    with (
        grpc_echo() as address,
        start(UNFIT[library] + ROUTES, config, GRPC=address, **POOLS) as server,
    ):
        # No other route yet, so that whichever worker is chosen has used the library.
        with Load(server.address, "/compute", pause=0.05):
            server.wait_until(names_the_route, "a finding")
        with Load(server.address, compute_or_echo, pause=0.05) as load:
            server.wait_for_full_strength(1)
            load.wait_for(20)


@pytest.mark.parametrize("library", UNFIT)
def test_such_threads_are_not_excused_because_a_hook_started_them(library):
    hooks = {"hooks.py": "def after_worker_ready(server, worker): __import__('app').compute()"}
    source, config = UNFIT[library] + ROUTES, {"workers": 1, "hooks": "hooks.py"}
    with (
        grpc_echo() as address,
        start(source, config, files=hooks, GRPC=address, **POOLS) as server,
    ):
        assert ADVICE[library] in refuse_promotion(server)
        assert ask(server, "compute") == "2"


def test_a_grpc_channel_from_the_boot_is_no_obstacle_until_it_connects():
    source, config = UNFIT["grpc"] + ROUTES, {"workers": 1}
    with (
        grpc_echo() as address,
        start(source, config, wrapper="channel()", GRPC=address) as server,
    ):
        for _ in range(2):
            ask(server, "other")
            promote(server)
        assert ask(server, "compute") == "2"
        assert address.rpartition(":")[2] in refuse_promotion(server)
