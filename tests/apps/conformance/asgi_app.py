"""The conformance app for ASGI. It shares with app.py all that does not wait. See README.md."""

import asyncio
import itertools
import json
from urllib.parse import parse_qsl

import state
from app import HEADERS, TEXT, act, facts

counter = itertools.count(1)


async def application(scope, receive, send):
    if scope["type"] == "lifespan":
        while True:
            await send({"type": (await receive())["type"] + ".complete"})
    path, query = scope["path"], dict(parse_qsl(scope["query_string"].decode("latin-1")))
    if "tag" in query:
        state.note("ran", query["tag"])
    body = await answer(path, query, scope, receive, next(counter))
    headers = [(name.encode(), value.encode()) for name, value in TEXT + HEADERS.get(path, [])]
    status = int(query.get("code", 200))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if isinstance(body, bytes):
        await send({"type": "http.response.body", "body": body})
    elif path == "/file":
        await send({"type": "http.response.pathsend", "path": str(state.DIRECTORY / "download")})
    else:
        await stream(body, query["tag"], receive, send)


async def answer(path, query, scope, receive, served):
    match path:
        case _ if path.startswith("/request"):
            return json.dumps(describe(scope)).encode()
        case "/echo":
            return await read_body(receive)
        case "/status" | "/cookies" | "/chunked" | "/bad-header":
            return b"body"
        case "/bytes":
            size = int(query["size"])
            return (b"0123456789" * (size // 10 + 1))[:size]
        case "/file":
            return None
        case "/ticks":
            return ticks(query["tag"])
        case "/flood":
            return flood(query["tag"], int(query["chunks"]))
        case "/raise":
            raise RuntimeError("planted failure")
        case "/raise-midway":
            return raise_midway()
        case "/wait":
            if "extend" in query:
                scope["refork.extend_deadline"](float(query["extend"]))
            await wait_for_gate(query["tag"])
        case "/sleep":
            await asyncio.sleep(float(query["seconds"]))
        case _:
            return facts(served, act(path, query, scope))
    return facts(served, None)


async def wait_for_gate(gate):
    while not state.is_open(gate):
        await asyncio.sleep(state.POLL)


async def read_body(receive):
    messages = [await receive()]
    while messages[-1]["more_body"]:
        messages.append(await receive())
    return b"".join(message["body"] for message in messages)


async def stream(chunks, tag, receive, send):
    await read_body(receive)
    disconnect = asyncio.create_task(receive())
    try:
        async for chunk in chunks:
            if disconnect.done():
                return
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
    finally:
        disconnect.cancel()
        state.note("closed", tag)


def describe(scope):
    def header(name, separator=b", "):
        values = [value for each, value in scope["headers"] if each == name.encode()]
        return separator.join(values).hex() if values else None

    names = ("x-test", "content-type", "content-length", "transfer-encoding")
    return {
        "method": scope["method"],
        "path": scope["path"].encode().hex(),
        "query": scope["query_string"].hex(),
        "version": f"HTTP/{scope['http_version']}",
        "cookie": header("cookie", b"; "),
        **{name: header(name) for name in names},
        "remote_addr": scope["client"][0],
        "scheme": scope["scheme"],
        "queue_seconds": scope["refork.queue_time"],
    }


async def ticks(gate):
    while not state.is_open(gate):
        yield b"."
        await asyncio.sleep(state.POLL)
    yield b"end"


async def flood(tag, chunks):
    for number in range(chunks):
        state.note("chunk", tag)
        yield bytes([number % 256]) * 65536


async def raise_midway():
    yield b"first"
    raise RuntimeError("planted failure")
