"""Static files and X-Sendfile, over HTTP/1.1 and over HTTP/2 with TLS."""

import json
import os
import time
from email.utils import parsedate_to_datetime

import pytest

from support import wait_until
from support.http_app import MIB, HttpServer, custom, request, start_stream

LARGE = os.urandom(3 * MIB)
FILES = {
    "public/robots.txt": "0123456789",
    "public/empty.txt": "",
    "public/docs/index.html": "index",
    "public/café au lait.css": "css",
    "public/assets/app-0a1b2c3d.js": "plain",
    "public/assets/app-0a1b2c3d.js.br": "brotli",
    "public/assets/app-0a1b2c3d.js.gz": "gzip",
    "public/assets/.manifest.json": '{"app.js": "app-0a1b2c3d.js"}',
    "public/worker.CJS": "common",
    "public/.well-known/security.txt": "contact",
    "public/.env": "SECRET",
    "public/.git/config": "SECRET",
    "public-not/secret.txt": "SECRET",
    "media/logo.svg": "logo",
    "private/report.pdf": "report",
}


@pytest.fixture(scope="module")
def site(secure):
    config = {"static": {"/": "public", "/m": "media"}, "http": {"sendfile": ["private"]}}
    with HttpServer(config | {"log": {"access": "access.log"}}, secure, files=FILES) as server:
        for directory in ("public", "private"):
            here = server.directory / directory
            (here / "large.bin").write_bytes(LARGE)
            (here / "out.txt").symlink_to("../public-not/secret.txt")
            (here / "out").symlink_to(server.directory / "public-not")
            os.mkfifo(here / "pipe")
        (server.directory / "public/alias.txt").symlink_to("robots.txt")
        (server.directory / "public/env.txt").symlink_to(".env")
        yield server


@pytest.fixture
def client(site, secure):
    with site.h2() if secure else site.client() as client:
        yield client


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("/robots.txt?v=1", b"0123456789", "text/plain; charset=utf-8"),
        ("/alias.txt", b"0123456789", "text/plain; charset=utf-8"),
        ("/empty.txt", b"", "text/plain; charset=utf-8"),
        ("/docs/", b"index", "text/html; charset=utf-8"),
        ("/caf%C3%A9%20au%20lait.css", b"css", "text/css; charset=utf-8"),
        ("/.well-known/security.txt", b"contact", "text/plain; charset=utf-8"),
        ("/worker.CJS", b"common", "text/javascript; charset=utf-8"),
        ("/m/logo.svg", b"logo", "image/svg+xml"),
        pytest.param("/large.bin", LARGE, "application/octet-stream", id="large"),
    ],
)
def test_get_and_head_take_no_worker(site, client, path, body, kind):
    got, head = client.get(path), client.request("HEAD", path)
    assert (got.status, got.body, head.body) == (200, body, b"")
    for response in (got, head):
        assert response.headers["content-type"] == kind
        assert response.headers["content-length"] == str(len(body))
        assert response.headers["cache-control"] == "no-cache"
    assert path not in site.calls()


def test_files_are_served_and_logged_while_every_worker_is_busy(site, client):
    with site.ask("/hold?gate=files") as held:
        site.wait_for_call("/hold?gate=files")
        assert client.get("/robots.txt?busy").status == 200
        site.open_gate("files")
        assert held.response().status == 200

    def logged():
        lines = (site.directory / "access.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if "?busy" in line]

    [line] = wait_until(logged, "the access log")
    assert (line["status"], line["bytes"], line["remote_addr"]) == (200, 10, "127.0.0.1")


@pytest.mark.parametrize(
    "path",
    [
        "/missing.txt",
        "/docs",
        "/assets/",
        "/robots.txt/",
        "/pipe",
        "/mlogo.svg",
        "/" + "a" * 300,
        "/.env",
        "/%2eenv",
        "/.git/config",
        "/env.txt",
        "/out.txt",
        "/out/secret.txt",
        "/../public-not/secret.txt",
        "/%2e%2e/public-not/secret.txt",
        "/docs/..%2f..%2fpublic-not%2fsecret.txt",
        "/.well-known/../.env",
        "/robots.txt%00.png",
    ],
)
def test_what_is_not_a_public_file_goes_to_the_app(client, path):
    assert client.get(path).json()["REQUEST_URI"] == path


def test_other_methods_go_to_the_app(client):
    assert client.post("/robots.txt").json()["REQUEST_METHOD"] == "POST"


def test_a_copy_that_is_current_gets_304(site, client):
    path = site.directory / "public/changing.txt"
    path.write_text("one")
    first = client.get("/changing.txt").headers
    tagged, dated = {"If-None-Match": first["etag"]}, {"If-Modified-Since": first["last-modified"]}
    later = {"If-Modified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}
    earlier = {"If-Modified-Since": "Sat, 01 Jan 2000 00:00:00 GMT"}
    assert client.get("/changing.txt", earlier).status == 200
    for condition in (tagged, dated, later, {"If-None-Match": f'"a", W/{first["etag"]}'}):
        response = client.get("/changing.txt", condition)
        assert (response.status, response.headers["etag"]) == (304, first["etag"])
    assert client.get("/changing.txt", {"If-Match": '"other"'}).status == 412

    # As after a rollback. A browser sends both conditions, and the tag decides.
    path.write_text("two")
    os.utime(path, (10**9, 10**9))
    resumed = {"If-Range": first["etag"], "Range": "bytes=1-"}
    for condition in (tagged, tagged | dated, resumed):
        assert client.get("/changing.txt", condition).body == b"two"


def test_a_file_is_never_said_to_be_from_the_future(site, client):
    (site.directory / "public/future.txt").write_text("soon")
    os.utime(site.directory / "public/future.txt", (2**32, 2**32))
    modified = parsedate_to_datetime(client.get("/future.txt").headers["last-modified"])
    assert modified.timestamp() <= time.time()


@pytest.mark.parametrize(
    ("asked", "status", "body", "given"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=8-", 206, b"89", "bytes 8-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-3", 206, b"789", "bytes 7-9/10"),
        ("bytes=-99", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=10-", 416, b"", "bytes */10"),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
        ("lines=1-2", 200, b"0123456789", None),
    ],
)
def test_ranges(client, asked, status, body, given):
    got = client.get("/robots.txt", {"Range": asked})
    assert (got.status, got.body, got.headers["content-range"]) == (status, body, given)


def test_a_long_range(client):
    assert client.get("/large.bin", {"Range": f"bytes=7-{2 * MIB}"}).body == LARGE[7 : 2 * MIB + 1]


@pytest.mark.parametrize(
    ("accepted", "body", "coding"),
    [
        ("gzip, br", b"brotli", "br"),
        ("br;q=0, gzip", b"gzip", "gzip"),
        ("br;q=0.5, gzip;q=0.8", b"gzip", "gzip"),
        ("br;q=0.5, identity", b"plain", None),
        ("identity", b"plain", None),
    ],
)
def test_a_fingerprinted_file_is_cached_for_long_and_comes_precompressed(
    client, accepted, body, coding
):
    response = client.get("/assets/app-0a1b2c3d.js", {"Accept-Encoding": accepted})
    assert (response.body, response.headers["content-encoding"]) == (body, coding)
    assert response.headers["content-type"].startswith("text/javascript")
    assert response.headers["vary"] == "Accept-Encoding"
    assert response.headers["cache-control"] == "public, max-age=31536000, immutable"


MANIFESTS = {
    "assets/.manifest.json": {
        "a.css": "a-0a1b2c3d.css",
        "b.js": {"digested_path": "b-12345678.js", "integrity": None},
        "copied-5f3a9c1e.csv": "copied-5f3a9c1e.csv",
    },
    "assets/.sprockets-manifest-9f.json": {"assets": {"c.png": f"c-{'ab' * 32}.png"}},
    "staticfiles.json": {"paths": {"report-5f3a9c1e.csv": "report-5f3a9c1e.523eb49842a7.csv"}},
    "packs/manifest.json": {"d.js": "/packs/js/d-0a1b2c3d4e.js", "entrypoints": {}},
    "vite/.vite/manifest.json": {
        "e.ts": {"file": "assets/e-BxK3a_9f.js", "css": ["assets/e-Cq0Zp-aa.css"]},
        "f.ts": {"file": "assets/app-settings.js"},
    },
    "uploads/manifest.json": ["not", "a", "manifest"],
}
BUILT = [
    "assets/a-0a1b2c3d.css",
    "assets/b-12345678.js",
    f"assets/c-{'ab' * 32}.png",
    "report-5f3a9c1e.523eb49842a7.csv",
    "packs/js/d-0a1b2c3d4e.js",
    "vite/assets/e-BxK3a_9f.js",
    "vite/assets/e-Cq0Zp-aa.css",
]
LOOK_BUILT = [
    "report-5f3a9c1e.csv",
    "assets/copied-5f3a9c1e.csv",
    "assets/theme-5f3a9c1e.css",
    "vite/assets/app-settings.js",
    "uploads/a-0a1b2c3d.css",
    "uploads/avatar-3f2a9c1b-7d44-4e0a-9b1e-5c6d7e8f9a0b.png",
]


def test_only_what_a_manifest_lists_with_a_hash_is_immutable(start_plain):
    files = {f"public/{name}": json.dumps(manifest) for name, manifest in MANIFESTS.items()}
    files |= {f"public/{name}": "text" for name in BUILT + LOOK_BUILT}
    server = start_plain({"static": "public"}, files=files)
    caching = {name: server.get(f"/{name}").headers["cache-control"] for name in BUILT + LOOK_BUILT}
    assert [name for name, value in caching.items() if "immutable" in value] == BUILT


def test_pipelined_files_and_requests_keep_their_order(site):
    with site.raw() as connection:
        targets = ["/large.bin", "/alias.txt", "/echo", *["/robots.txt"] * 300]
        connection.send(b"".join(map(request, targets)))
        bodies = [connection.response().body for _ in targets]
    assert bodies == [LARGE, b"0123456789", b"", *[b"0123456789"] * 300]


def test_x_sendfile_gives_the_file_with_the_apps_headers(site, client):
    target = custom(x_sendfile=site.directory / "private/large.bin", content_length=0, x_kept="1")
    response = client.get(target)
    assert (response.body, response.headers["x-kept"]) == (LARGE, "1")
    assert "x-sendfile" not in response.headers
    assert client.get(target, {"Range": "bytes=-2"}).body == LARGE[-2:]
    roundabout = custom(x_sendfile=site.directory / "public/../private/report.pdf", status=403)
    response = client.post(roundabout, b"the app's own body")
    assert (response.status, response.body) == (403, b"report")


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("private/missing", 404),
        ("private/pipe", 404),
        ("private/out.txt", 500),
        ("private/../public-not/secret.txt", 500),
        ("public/robots.txt", 500),
    ],
)
def test_x_sendfile_stays_within_its_directories(site, client, name, status):
    response = client.get(custom(x_sendfile=site.directory / name))
    assert (response.status, response.headers["x-sendfile"]) == (status, None)
    assert "SECRET" not in response.text
    assert client.get("/echo").status == 200


def test_x_sendfile_is_left_to_a_proxy_unless_it_is_configured(shared):
    assert shared.get(custom(x_sendfile="/srv/a")).headers["x-sendfile"] == "/srv/a"


def test_the_root_follows_a_reload_and_the_old_one_stays_while_its_release_serves(
    start_plain, keep, tmp_path
):
    for release in "12":
        (tmp_path / release).mkdir()
        (tmp_path / release / "version.txt").write_text(release)
        (tmp_path / release / f"only-{release}.txt").write_text("here")
    current = tmp_path / "current"
    current.symlink_to("1")
    server = start_plain({"workers": 2, "static": str(current), "refork": {"probation": "100ms"}})
    stream = start_stream(keep(server.ask("/events?gate=old&content-type=text/event-stream")))
    current.unlink()
    current.symlink_to("2")
    assert server.get("/version.txt").text == "1"
    server.command("reload")
    texts = [server.get(f"/{name}.txt").text for name in ("version", "only-1", "only-2")]
    assert texts == ["2", "here", "here"]
    server.open_gate("old")
    assert stream.chunk() == b"last\n"
    wait_until(lambda: server.get("/only-1.txt").text != "here", "the old root to go")


def test_a_missing_root_stops_the_start(start_plain):
    server = start_plain({"static": {"/": "missing"}}, wait=False)
    assert server.wait_for_exit() != 0
    assert "static: cannot serve" in server.output()
