"""Runs the Python code that is posted to it, which may `await`, and answers with its `result`.

All code shares one namespace. The files boot.py, startup.py and shutdown.py run at those moments,
and a path whose name is that of a function there goes to that function, as an ASGI app.
"""

import ast
import asyncio
import inspect
import json
import os
from pathlib import Path

import refork


def note(text):
    with Path("journal").open("a") as journal:
        journal.write(f"{text}\n")


async def wait_for_gate(name="gate"):
    while not Path(name).exists():
        await asyncio.sleep(0.01)


names = {"__name__": "probe", "asyncio": asyncio, "os": os, "refork": refork}
names |= {"note": note, "wait_for_gate": wait_for_gate}
if Path("boot.py").exists():
    exec(compile(Path("boot.py").read_text(), "boot.py", "exec"), names)


async def run(code, name, **given):
    names.update(given, result=None)
    outcome = eval(compile(code, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(outcome):
        await outcome


async def application(scope, receive, send):
    if scope["type"] == "lifespan":
        for phase in ("startup", "shutdown"):
            assert await receive() == {"type": f"lifespan.{phase}"}
            if (file := Path(f"{phase}.py")).exists():
                await run(file.read_text(), file.name, state=scope["state"])
            await send({"type": f"lifespan.{phase}.complete"})
    elif route := names.get(scope["path"].split("/")[1]):
        await route(scope, receive, send)
    else:
        await run((await receive())["body"], "posted.py", scope=scope)
        await send({"type": "http.response.start", "status": 200})
        body = json.dumps(names["result"], default=lambda data: data.decode("latin-1"))
        names["result"] = None
        await send({"type": "http.response.body", "body": body.encode()})
