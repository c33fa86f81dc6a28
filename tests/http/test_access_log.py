import json
import re

from support import wait_until
from support.http_app import request

COMBINED = re.compile(
    r'(\S+) - - \[\d\d/\w{3}/\d{4}(?::\d\d){3} \+0000\] "([^"]*)" (\d+) (\d+) "([^"]*)" "([^"]*)" '
    r"\d+\.\d{6}"
)


def logged(server, count):
    def lines():
        whole = (server.directory / "access.log").read_text("ascii").split("\n")[:-1]
        return whole if len(whole) >= count else None

    return wait_until(lines, f"{count} lines of access log")


def test_text_lines_cannot_be_forged_and_include_refusals_but_not_control(start):
    server = start({"log": {"format": "text", "access": "access.log"}})
    forgery = 'User-Agent: \x85" 200 0 "'
    server.exchange(request("/echo?%0A\xe9", forgery, "Referer: /a", method="PUT", body=b"four"))
    server.status()
    refusal = server.exchange(b"\x1b[2J\r\n")
    assert [COMBINED.fullmatch(line).groups() for line in logged(server, 2)] == [
        ("127.0.0.1", r"PUT /echo?%0A\xE9 HTTP/1.1", "200", "4", "/a", r"\x85\x22 200 0 \x22"),
        ("127.0.0.1", "-", "400", str(len(refusal.body)), "-", "-"),
    ]


def test_json_lines_name_the_real_client_and_one_that_left(start):
    server = start({"log": {"format": "json", "access": "access.log"}})
    server.get("/blocks?count=2", headers={"X-Forwarded-For": "192.0.2.7"})
    with server.ask("/hold?gate=never"):
        server.wait_for_call("/hold?gate=never")
    names = ("remote_addr", "method", "path", "status", "bytes")
    assert [tuple(json.loads(line)[name] for name in names) for line in logged(server, 2)] == [
        ("192.0.2.7", "GET", "/blocks?count=2", 200, 2 * 64 * 1024),
        ("127.0.0.1", "GET", "/hold?gate=never", 499, 0),
    ]
