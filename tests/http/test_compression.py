"""Compressed responses, over HTTP/1.1 and over HTTP/2 with TLS."""

import base64
import gzip
import io
import os
import subprocess
import zlib

import pytest
import zstandard

from support import tls, wait_until
from support.http_app import MIB, HttpServer, blocks, custom

TEXT = b"Every worker shares this page. " * 200
HTML = {"content_type": "text/html"}
GZIP = {"Accept-Encoding": "gzip"}
ON = {"http": {"compress": True}}


@pytest.fixture(scope="module")
def site(secure):
    files = {"public/page.html": TEXT.decode() * 200, "public/small.html": "small"}
    with HttpServer(ON | {"static": "public"}, secure, files=files) as server:
        yield server


@pytest.fixture
def client(site, secure):
    with site.h2() if secure else site.client() as client:
        yield client


def decoded(response, coding):
    assert response.headers["content-encoding"] == coding
    if coding == "gzip":
        return gzip.decompress(response.body)
    decompressor = zstandard.ZstdDecompressor()
    return decompressor.stream_reader(io.BytesIO(response.body), read_across_frames=True).read()


@pytest.mark.parametrize(
    ("accepted", "coding"),
    [
        ("gzip, deflate, br, zstd", "zstd"),
        ("GZIP;q=0.5", "gzip"),
        ("zstd;q=0.0, gzip", "gzip"),
        ("zstd;q=0.2, gzip; Q=0.3, identity;q=0.1", "gzip"),
    ],
)
def test_a_page_is_compressed_and_says_so(client, accepted, coding):
    target = custom(**HTML, etag='"1"', vary="Cookie", content_length=len(TEXT))
    response = client.post(target, TEXT, {"Accept-Encoding": accepted})
    assert decoded(response, coding) == TEXT
    assert int(response.headers["content-length"]) == len(response.body) < len(TEXT) / 10
    assert response.headers.get_all("vary") == ["Cookie", "Accept-Encoding"]
    assert response.headers["etag"] == 'W/"1"'


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_long_bodies_streams_and_files_arrive_whole(site, client, coding):
    accepted, noise = {"Accept-Encoding": coding}, base64.b64encode(os.urandom(3 * MIB))
    (site.directory / "noise").write_bytes(noise)
    assert decoded(client.post("/echo", noise, accepted), coding) == noise
    for target, body in [
        ("/blocks?count=300&content-type=text/plain", blocks(300)),
        ("/file?name=noise&content-type=text/plain", noise),
        ("/page.html", TEXT * 200),
    ]:
        assert decoded(client.get(target, accepted), coding) == body


LEFT_ALONE = {
    "small": (HTML, TEXT[:1023]),
    "no type": ({}, TEXT),
    "picture": ({"content_type": "image/png"}, TEXT),
    "encoded": (HTML | {"content_encoding": "br"}, TEXT),
    "no-transform": (HTML | {"cache_control": "public, no-transform"}, TEXT),
    "range": (HTML | {"status": 206}, TEXT),
    "events": ({"content_type": "text/event-stream; charset=utf-8"}, TEXT),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_is_left_alone(client, name):
    headers, body = LEFT_ALONE[name]
    response = client.post(custom(**headers), body, GZIP)
    assert (response.body, response.headers["vary"]) == (body, None)


@pytest.mark.parametrize("accepted", ["identity", "*", "gzip;q=0", "gzip;q=0.5, identity"])
def test_a_client_that_does_not_ask_gets_vary_alone(client, accepted):
    response = client.post(custom(**HTML), TEXT, {"Accept-Encoding": accepted})
    assert (response.body, response.headers["vary"]) == (TEXT, "Accept-Encoding")


@pytest.mark.parametrize("path", ["/page.html", "/small.html"])
@pytest.mark.parametrize("accepted", [GZIP, {}], ids=["gzip", "identity"])
def test_a_files_304_has_the_tag_of_its_200(client, path, accepted):
    whole = client.get(path, accepted).headers
    for condition in (
        {"If-None-Match": whole["etag"]},
        {"If-None-Match": "W/" + whole["etag"].removeprefix("W/")},
        {"If-Modified-Since": whole["last-modified"]},
    ):
        got = client.get(path, accepted | condition)
        assert (got.status, got.headers["content-encoding"]) == (304, None)
        assert (got.headers["etag"], got.headers["vary"]) == (whole["etag"], whole["vary"])


@pytest.mark.parametrize(("held", "vary"), [('W/"1"', "Accept-Encoding"), ('"1"', None)])
def test_an_apps_304_has_the_tag_that_its_200_was_given(client, held, vary):
    got = client.get(custom(status=304, etag='"1"'), GZIP | {"If-None-Match": held})
    assert (got.status, got.headers["etag"], got.headers["vary"]) == (304, held, vary)


def test_a_file_is_compressed_only_as_fast_as_its_client_reads(site, secure, keep):
    noise = base64.b64encode(os.urandom(8 * MIB))
    (site.directory / "public/noise.txt").write_bytes(noise)
    if secure:
        stalled = keep(site.h2())
        stream = stalled.open("/noise.txt", headers={"Accept-Encoding": "zstd"}, is_read=False)
        stalled.wait(lambda: stream.head)
    else:
        stalled = keep(site.ask("/noise.txt", "Accept-Encoding: zstd"))
    # While another client gets all of it, the stalled one's would have been compressed too.
    assert decoded(site.get("/noise.txt", headers={"Accept-Encoding": "zstd"}), "zstd") == noise
    assert sum(site.spool_files()) < MIB / 4
    response = stalled.response(stream) if secure else stalled.response()
    assert decoded(response, "zstd") == noise


def test_it_is_off_by_default(shared):
    assert shared.post(custom(**HTML), TEXT, headers=GZIP).body == TEXT


def test_each_piece_of_a_streamed_page_can_be_read_at_once(site):
    with site.ask("/events?gate=page&content-type=text/html", "Accept-Encoding: gzip") as stream:
        assert b"gzip" in stream.read_until(b"\r\n\r\n")
        inflater = zlib.decompressobj(wbits=31)
        assert inflater.decompress(stream.chunk()) == b"first\n"
        site.open_gate("page")
        assert inflater.decompress(b"".join(iter(stream.chunk, b""))) == b"last\n"
        assert inflater.eof


def test_a_page_that_fails_is_cut_off(site):
    site.open_gate("open")
    connection = site.ask("/events?gate=open&fail&content-type=text/html", "Accept-Encoding: gzip")
    with connection, pytest.raises((EOFError, ConnectionResetError)):
        connection.response()
    assert site.get().status == 200


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_the_same_page_comes_in_many_lengths(client, coding):
    accepted = {"Accept-Encoding": coding}
    assert len({len(client.post(custom(**HTML), TEXT, accepted).body) for _ in range(50)}) > 15


def test_a_request_that_another_site_made_with_cookies_is_not_compressed(client):
    crossing = GZIP | {"Sec-Fetch-Site": "cross-site"}
    assert client.post(custom(**HTML), TEXT, crossing | {"Cookie": "a=1"}).body == TEXT
    assert decoded(client.post(custom(**HTML), TEXT, crossing), "gzip") == TEXT


def test_a_slow_reader_holds_the_app_back_and_one_that_leaves_frees_it(start):
    server = start(ON | {"limits": {"response_buffer": "1MiB"}})
    with server.ask("/noise?content-type=text/plain", "Accept-Encoding: zstd"):
        wait_until(lambda: sum(server.spool_files()) > MIB / 4, "the buffer to fill")
        for _ in range(100):
            server.status()
            assert sum(server.spool_files()) < 3 * MIB
    assert server.get().status == 200
    wait_until(lambda: not server.spool_files(), "the spool to empty")


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_curl_reads_it(site, coding):
    command = ["curl", "-sS", "--noproxy", "*", "--cacert", tls.trusted(site.directory)]
    command += ["--compressed", "-H", f"Accept-Encoding: {coding}", f"{site.url}/page.html"]
    assert subprocess.check_output(command) == TEXT * 200
