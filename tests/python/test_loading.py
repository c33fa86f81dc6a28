"""Naming the app, and what a user is told when it does not load."""

import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from support import runtimes
from support.python_apps import probe, run

MOLD = Path(__file__).parents[2] / "molds/python"
SHOP = dedent("""
    def make(word="made", times=1):
        def app(environ, start_response):
            start_response("200 OK", [])
            return [word.encode() * times]
        return app

    class holder:
        app = make("held")

    application = make("default")
    number = 5
""")


@pytest.fixture
def boot_failure(serve):
    def fail(app, config=None, **files):
        files = {"shop.py": SHOP, **{f"{name}.py": dedent(text) for name, text in files.items()}}
        config = {"log": {"format": "text", "file": None}, **(config or {})}
        server = serve(app, config, runtime=runtimes.PYTHON, files=files, wait=False)
        assert server.wait_for_exit() != 0
        assert "<refork>" not in server.output()
        assert "importlib" not in server.output()
        return server.output()

    return fail


@pytest.mark.parametrize(
    ("app", "body"),
    [
        ("site_a.shop", "default"),
        ("site_a.shop:holder.app", "held"),
        ("site_a.shop:make()", "made"),
        ("site_a.shop:make('a:b', times=2)", "a:ba:b"),
    ],
)
def test_the_app_is_named_as_for_gunicorn(serve, app, body):
    files = {"site_a/__init__.py": "", "site_a/shop.py": SHOP}
    assert serve(app, {"workers": 1}, runtime=runtimes.PYTHON, files=files).get().text == body


@pytest.mark.parametrize("app", ["shop.wsgi", "shop.wsgi:application", "deploy/my-shop.wsgi"])
def test_a_wsgi_script_is_run_and_can_import_its_namesake(serve, app):
    script = "import shop\napplication = shop.make(__file__)\n"
    name = app.partition(":")[0]
    server = serve(
        app, {"workers": 1}, runtime=runtimes.PYTHON, files={"shop.py": SHOP, name: script}
    )
    assert server.get().text == str(server.directory / name)


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ("shoop:app", "no module named 'shoop'"),
        ("shop:aplication", "did you mean 'application'"),
        ("shop:number", "int is not callable"),
        ("shop:make(open('x'))", "module:factory(literal, ...)"),
    ],
)
def test_a_wrong_name_is_explained_without_a_traceback(boot_failure, app, message):
    output = boot_failure(app)
    assert message in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def app(:", "SyntaxError"),
        ("raise SystemExit('set SECRET_KEY')", "set SECRET_KEY"),
    ],
)
def test_a_failing_app_is_shown_with_its_own_traceback(boot_failure, source, message):
    output = boot_failure("broken:app", broken=source)
    assert message in output
    assert 'broken.py", line 1' in output


def test_fibers_are_refused(boot_failure):
    assert "threads" in boot_failure("shop:application", {"fibers": 10})


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ("def after_worker_frok(server, worker): ...", "did you mean after_worker_fork?"),
        ("def post_fork(server, worker): ...", "did you mean after_worker_fork?"),
        ("def after_worker_exit(server, worker, status): ...", "worker_exit event"),
        ("def after_worker_fork(server): ...", "def after_worker_fork(server, worker)"),
        ("async def before_fork(server): ...", "def before_fork(server, worker)"),
    ],
)
def test_a_hook_that_would_never_run_stops_the_boot(boot_failure, hooks, message):
    assert message in boot_failure("shop:application", {"hooks": "hooks.py"}, hooks=hooks)


def test_the_apps_files_shadow_neither_the_standard_library_nor_refork(serve, tmp_path):
    (tmp_path / "refork.py").write_text("installed = True")
    (tmp_path / "sitecustomize.py").write_text("import refork")
    files = dict.fromkeys(["select.py", "inspect.py", "refork.py"], "raise SystemExit(1)")
    files["shop.py"] = f"from refork import prevent_fork\n{SHOP}"
    config = {"workers": 1, "env": {"PYTHONPATH": str(tmp_path)}}
    server = serve("shop:application", config, runtime=runtimes.PYTHON, files=files)
    assert server.get().text == "default"


def test_the_package_is_harmless_under_another_server():
    code = """if True:
        import sys, refork
        with refork.prevent_fork(), refork.prevent_fork():
            refork.no_longer_fork_safe()
        print(sorted(name for name in sys.modules if name.startswith("refork")))
    """
    command = [runtimes.PYTHON_OLDEST.interpreter, "-B", "-c", code]
    assert subprocess.check_output(command, cwd=MOLD, text=True) == "['refork', 'refork.guard']\n"


def test_djangos_urlconf_is_loaded_in_the_mold():
    boot = """
        import django.conf, pathlib
        pathlib.Path("urls.py").write_text("import os; urlpatterns = []; pid = os.getpid()")
        __import__("importlib").invalidate_caches()
        django.conf.settings.configure(ROOT_URLCONF="urls")
        django.setup()
    """
    with probe(boot=boot) as server:
        assert run(server, "import urls; result = urls.pid") == server.status()["mold"]["pid"]
