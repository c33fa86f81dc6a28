"""Handshakes and certificates. The other files here send their requests over TLS too."""

import base64
import contextlib
import os
import signal
import socket
import ssl
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support import Client, Load, connect, tls, wait_until
from support.http_app import HttpServer, request
from support.steps import renew_certificate

QUICK_RELOADS = {"refork": {"probation": "100ms"}}


@pytest.fixture(scope="module")
def secure():
    return True


def plain_connection(server):
    return connect(server.address.removeprefix(tls.SCHEME))


def shake(server, name="127.0.0.1", context=None, **options):
    secured = tls.TlsSocket(plain_connection(server), name, context or tls.context(), **options)
    return contextlib.closing(secured)


def shown(server, name="127.0.0.1"):
    with shake(server, name) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.session.getpeercert(binary_form=True))


def answer(connection):
    connection.sendall(request("/echo", "Connection: close"))
    return b"".join(iter(lambda: connection.recv(4096), b""))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_session_is_resumed_even_after_a_new_certificate(start, version):
    server, context = start(), tls.new_context()
    context.minimum_version = context.maximum_version = version
    with shake(server, context=context) as first:
        assert answer(first).startswith(b"HTTP/1.1 200")
        assert first.was_told
    renew_certificate(server, server.directory)
    with shake(server, context=context, session=first.session.session) as second:
        assert second.session.session_reused
        assert answer(second).startswith(b"HTTP/1.1 200")


def test_the_app_is_told_that_the_request_was_secure(shared):
    assert shared.address.startswith("https://127.0.0.1:")
    assert shared.get().json()["REQUEST_SCHEME"] == "https"


@pytest.mark.parametrize(("http2", "chosen"), [("tls", "h2"), ("off", "http/1.1")])
def test_alpn_offers_what_is_turned_on(start, http2, chosen):
    server = start({"http": {"http2": http2}})
    with shake(server, context=tls.context("http/1.1", "h2")) as connection:
        assert connection.session.selected_alpn_protocol() == chosen


def test_sni_chooses_the_certificate_and_the_first_is_for_the_rest(start):
    files = tls.pair() | tls.pair("*.shop.test", prefix="shop-", is_rsa=True)
    pairs = [{"certificate": f"{it}cert.pem", "key": f"{it}key.pem"} for it in ("", "shop-")]
    server = start({"tls": pairs}, files=files)
    assert shown(server, "www.shop.test") == files["shop-cert.pem"]
    assert shown(server) == files["cert.pem"]
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shown(server, "other.test")
    server.wait_for_event("connection_closed", reason="handshake")


def test_new_certificates_come_at_usr1_and_a_reload_and_close_nothing(start, keep):
    server = start({"workers": 2, **QUICK_RELOADS})
    idle, idle_h2 = keep(server.client()), keep(server.h2())
    with Load(server.address, "/echo") as load:
        for renew in (lambda: server.signal(signal.SIGUSR1), lambda: server.command("reload")):
            new = tls.install(server.directory)
            renew()
            wait_until(lambda new=new: shown(server) == new, "the new certificate")
            load.wait_for(20)
            assert (idle.get().status, idle_h2.get().status) == (200, 200)


def locked(key):
    command = ["openssl", "pkey", "-aes256", "-passout", "pass:secret"]
    return subprocess.check_output(command, input=key, text=True)


FAULTS = {
    "another key": ("key.pem", lambda _: tls.pair()["key.pem"], "is not the key of"),
    "passphrase": ("key.pem", locked, "has a passphrase"),
    "empty key": ("key.pem", lambda _: "", "has no private key"),
    "half written": ("cert.pem", lambda text: text[:200], "is cut short"),
    "a key for a certificate": ("cert.pem", lambda _: tls.pair()["key.pem"], "has no certificate"),
    "half of an issuer": ("cert.pem", lambda text: text + text[200:], "would not be whole"),
    "huge": ("cert.pem", lambda text: text * 5000, "is larger than"),
    "missing": ("key.pem", None, "No such file"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_pair_is_named_and_the_old_one_stays(start, fault):
    server, (name, spoil, cause) = start(), FAULTS[fault]
    old, path = shown(server), server.directory / name
    if spoil:
        path.write_text(spoil(path.read_text()))
    else:
        path.unlink()
    server.signal(signal.SIGUSR1)
    logged = server.wait_for_event("certificates", outcome="failed")["message"]
    refused = server.command("reload", check=False)
    assert refused.returncode != 0
    for message in (logged, refused.stderr):
        assert cause in message
        assert str(path) in message
    assert shown(server) == old
    assert server.get().status == 200


def dated_pair(first_year, last_year):
    dates = [datetime(year, 1, 1, tzinfo=UTC) for year in (first_year, last_year)]
    leaf = tls.authority().issue_cert("127.0.0.1", not_before=dates[0], not_after=dates[1])
    return {
        "cert.pem": leaf.cert_chain_pems[0].bytes().decode(),
        "key.pem": leaf.private_key_pem.bytes().decode(),
    }


def test_a_certificate_that_is_out_of_date_replaces_no_other(start):
    server = start()
    old = shown(server)
    for years, cause in [((2000, 2001), "expired at 2001-01-01"), ((2200, 2201), "until 2200")]:
        for name, text in dated_pair(*years).items():
            (server.directory / name).write_text(text)
        assert cause in server.command("reload", check=False).stderr
    server.signal(signal.SIGUSR1)
    assert "cert.pem" in server.wait_for_event("certificates", outcome="failed")["message"]
    assert shown(server) == old


def test_a_certificate_that_is_out_of_date_stops_no_start_and_no_deploy(start):
    server = start(QUICK_RELOADS, files=dated_pair(2000, 2001))
    server.command("reload")
    wait_until(lambda: len(server.events("certificates", outcome="out_of_date")) == 2, "warnings")


def test_a_certificate_of_version_1_is_refused_with_a_way_out(start):
    files = tls.pair()
    # With no field for its version, which comes first in what is signed, it is of version 1.
    der = ssl.PEM_cert_to_DER_cert(files["cert.pem"])
    assert der[8:13] == b"\xa0\x03\x02\x01\x02"
    heads = (b"\x30\x82" + (int.from_bytes(der[at : at + 2]) - 5).to_bytes(2) for at in (2, 6))
    files["cert.pem"] = ssl.DER_cert_to_PEM_cert(b"".join(heads) + der[13:])
    server = start(files=files, wait=False)
    assert server.wait_for_exit() != 0
    assert "cert.pem is of X.509 version 1" in server.output()


@pytest.mark.parametrize("joint", ["", "\ufeff", "\r\n\ufeff", "\n  "])
def test_a_chain_that_was_joined_from_files_is_served_whole(start, joint):
    files = tls.pair()
    issuer = tls.authority().cert_pem.bytes().decode()
    files["cert.pem"] = joint.join([files["cert.pem"].strip(), issuer.strip(), files["key.pem"]])
    server = start({"tls": {"certificate": "cert.pem", "key": "cert.pem"}}, files=files)
    address = server.address.removeprefix(tls.SCHEME)
    command = ["openssl", "s_client", "-showcerts", "-connect", address]
    said = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    assert issuer in said


def test_a_bad_pair_stops_the_start(start):
    server = start(files={"key.pem": tls.pair()["key.pem"]}, wait=False)
    assert server.wait_for_exit() != 0
    assert "key.pem is not the key of" in server.output()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_file_may_hold_both_as_an_editor_saves_it(start, tmp_path, encoding):
    both = "A note.\n" + "".join(reversed(tls.pair().values())).rstrip()
    (tmp_path / "both.pem").write_text(both, encoding, newline="\r\n")
    paths = dict.fromkeys(("certificate", "key"), tmp_path / "both.pem")
    assert start({"tls": paths}).get().status == 200


def test_no_key_reaches_a_mold_or_a_worker(start):
    server = start(files=tls.pair(is_rsa=True))
    assert server.get().status == 200
    lines = (server.directory / "key.pem").read_text().splitlines()
    # A part of the private exponent, as text and as bytes.
    secrets = [lines[8].encode(), base64.b64decode(lines[8])]
    status = server.status()
    for pid in (status["pools"][0]["mold"]["pid"], *server.worker_pids()):
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                span, mode = line.split()[:2]
                if mode.startswith("rw"):
                    low, high = (int(end, 16) for end in span.split("-"))
                    held = os.pread(memory.fileno(), high - low, low)
                    assert not any(secret in held for secret in secrets)
        opened = [os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
        assert not [path for path in opened if path.endswith(".pem")]


def test_plain_http_is_told_to_use_https(shared):
    with plain_connection(shared) as connection:
        refusal = answer(connection)
    assert refusal.startswith(b"HTTP/1.1 400")
    assert b"use https://" in refusal


def test_stalled_handshakes_hold_nothing_up_and_time_out(start, keep):
    server = start({"timeouts": {"header": "2s"}})
    stalled = [keep(plain_connection(server)) for _ in range(50)]
    for connection in stalled[1:]:
        connection.sendall(b"\x16\x03\x01\x02\x00\x01")
    assert server.get().status == 200
    assert {connection.recv(1) for connection in stalled} == {b""}
    server.wait_for_event("connection_closed", reason="handshake")


def test_a_damaged_record_closes_only_its_own_connection(shared):
    with shared.client() as bystander, shake(shared) as connection:
        os.write(connection.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            connection.recv(1)
        assert bystander.get().status == 200


@pytest.mark.parametrize("is_with_hello", [False, True])
def test_the_proxy_header_comes_before_the_handshake(start, is_with_hello):
    server = start({"proxy": {"protocol": True}})
    plain = plain_connection(server)
    flags = socket.MSG_MORE if is_with_hello else 0
    plain.sendall(b"PROXY TCP4 192.0.2.66 192.0.2.1 1 443\r\n", flags)
    with contextlib.closing(tls.TlsSocket(plain, "127.0.0.1", tls.context())) as connection:
        connection.sendall(request("/", "Connection: close"))
        assert b'"REMOTE_ADDR":"192.0.2.66"' in b"".join(iter(lambda: connection.recv(4096), b""))


def test_at_the_connection_limit_a_newcomer_gets_no_handshake(start, keep):
    server = start({"limits": {"connections": 1}})
    first = keep(server.client())
    with pytest.raises(ConnectionError):
        server.client()
    server.wait_for_event("connections_refused")
    assert first.get().status == 200


def test_a_plain_listener_serves_beside_a_secure_one():
    with HttpServer({"listen": ["https://127.0.0.1:0", "127.0.0.1:0"]}, secure=True) as server:
        with Client(server.status()["listen"][1]) as client:
            assert client.get().json()["REQUEST_SCHEME"] == "http"
        assert server.get().json()["REQUEST_SCHEME"] == "https"
