"""Action Cable across reforks, with each of its subscription adapters."""

import json
import subprocess

import pytest
from websockets.sync.client import connect

from ruby.helpers import RAILS_7, RUBY_APPS
from support import PATIENCE, runtimes, tls, wait_until
from support.chromium import chromium
from support.steps import promote, promote_and_retire, renew_certificate

ROOM = json.dumps({"channel": "RoomChannel"})


def expect(socket, **wanted):
    for _ in range(20):
        if wanted.items() <= json.loads(socket.recv(timeout=PATIENCE)).items():
            return
    pytest.fail(f"no message with {wanted}")


def join(socket):
    expect(socket, type="welcome")
    socket.send(json.dumps({"command": "subscribe", "identifier": ROOM}))
    expect(socket, type="confirm_subscription")


def say(socket, word, *listeners):
    data = json.dumps({"action": "say", "word": word})
    socket.send(json.dumps({"command": "message", "identifier": ROOM, "data": data}))
    for each in (socket, *listeners):
        expect(each, message=word)


@pytest.mark.parametrize("adapter", ["async", "redis", "postgresql"])
@pytest.mark.parametrize("runtime", [runtimes.RUBY, RAILS_7], ids=str)
def test_old_and_new_websockets_get_pings_and_broadcasts(serve, postgres, redis, runtime, adapter):
    env = {"RAILS_ENV": "production", "CABLE": adapter, "REDIS_URL": redis.url}
    if adapter == "postgresql":
        env["DATABASE_URL"] = postgres.url
    server = serve(RUBY_APPS / "cable.ru", {"workers": 1, "env": env}, runtime=runtime)
    url = f"ws://{server.address}/cable"
    with connect(url, proxy=None, open_timeout=PATIENCE) as old:
        join(old)
        say(old, "before")
        assert promote_and_retire(server)["findings"] == []
        with connect(url, proxy=None, open_timeout=PATIENCE) as new:
            join(new)
            # The async adapter reaches only its own process.
            say(new, "new", *([] if adapter == "async" else [old]))
            say(old, "old", *([] if adapter == "async" else [new]))
            expect(new, type="ping")
    server.wait_until(lambda status: not any(worker["streams"] for worker in status["workers"]))
    assert promote(server)["findings"] == []


def test_the_async_backends_websockets_hear_each_other_after_a_refork(serve):
    env = {"RAILS_ENV": "production", "CABLE": "async"}
    server = serve(RUBY_APPS / "cable.ru", {"workers": 1, "env": env}, runtime=RAILS_7)
    url = f"ws://{server.address}/cable"
    with connect(url, proxy=None, open_timeout=PATIENCE) as old:
        join(old)
        server.command("promote")
        with connect(url, proxy=None, open_timeout=PATIENCE) as new:
            join(new)
            say(new, "new", old)


JOIN = """
new Promise((resolve, reject) => {
  const socket = new WebSocket(`wss://${location.host}/cable`), heard = []
  const send = order => socket.send(JSON.stringify({identifier: ROOM, ...order}))
  const say = word => send({command: "message", data: JSON.stringify({action: "say", word})})
  socket.onclose = reject
  socket.onmessage = ({data}) => {
    const {type, message} = JSON.parse(data)
    if (type == "welcome") send({command: "subscribe"})
    if (type == "confirm_subscription") resolve((window.members ??= []).push({say, heard}))
    if (!type) heard.push(message)
  }
})
""".replace("ROOM", json.dumps(ROOM))


def test_chromium_on_http_2_keeps_its_websockets_through_reforks_and_new_certificates(
    serve, redis, tmp_path
):
    env = {"RAILS_ENV": "production", "CABLE": "redis", "REDIS_URL": redis.url}
    config = {"workers": 1, "env": env, **tls.CONFIG}
    server = serve(RUBY_APPS / "cable.ru", config, runtime=RAILS_7, files=tls.pair())
    with chromium(tmp_path) as tab:
        tab.call("Page.navigate", url=server.url)
        wait_until(lambda: tab.evaluate("location.protocol == 'https:'"), "the page")
        for count in (1, 2, 3):
            assert tab.evaluate(JOIN) == count
            renew_certificate(server, server.directory)
            assert promote_and_retire(server)["findings"] == []
            assert tab.evaluate("fetch('/').then(response => response.status)") == 200
            tab.evaluate(f"members[0].say({count})")
            everyone = f"members.every(member => member.heard.includes({count}))"
            wait_until(lambda script=everyone: tab.evaluate(script), "the broadcast")
        assert tab.evaluate("members.map(member => member.heard)") == [[1, 2, 3], [2, 3], [3]]
        assert set(
            tab.evaluate("performance.getEntries().flatMap(e => e.nextHopProtocol || [])")
        ) == {"h2"}


def test_check_finds_nothing_in_a_websocket(serve):
    config = {"env": {"RAILS_ENV": "production", "CABLE": "async"}}
    server = serve(RUBY_APPS / "cable.ru", config, runtime=RAILS_7)
    command = [server.binary, "check", "--json", "-c", server.config_path, "--websocket", "/cable"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (json.loads(result.stdout)["findings"], result.returncode) == ([], 0)
