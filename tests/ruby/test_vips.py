"""libvips is judged by its threads, not by its being loaded."""

import pytest

from ruby.helpers import RAILS_7, RUBY_APPS, line_of, obstacles
from support import runtimes
from support.steps import promote

APP = RUBY_APPS / "vips.ru"


@pytest.mark.parametrize("runtime", [runtimes.RUBY, RAILS_7], ids=str)
def test_a_worker_is_fit_until_libvips_has_started_threads(serve, runtime):
    server = serve(APP, {"workers": 1, "refork": {"probation": "0s"}}, runtime=runtime)
    first_mold = server.status()["mold"]["pid"]
    assert promote(server)["findings"] == []
    server.wait_for_event("mold_exit", pid=first_mold)

    assert server.get("/variant").json()["average"] == 3
    said = obstacles(server)
    assert "ruby-vips" in said
    assert line_of(APP, "Vips::Image") in said
    assert "GET /variant" in said
    assert server.get("/variant").json()["average"] == 3
