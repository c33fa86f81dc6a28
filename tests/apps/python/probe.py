"""Runs the Python code that is posted to it, and answers with the value of its `result`.

Names last from one request to the next, and the file boot.py runs at boot if there is one.
"""

import json
import os
from pathlib import Path

import refork

scope = {"os": os, "refork": refork, "__name__": "probe"}
if Path("boot.py").exists():
    exec(compile(Path("boot.py").read_text(), "boot.py", "exec"), scope)


def application(environ, start_response):
    code = environ["wsgi.input"].read()
    names = {"environ": environ}
    exec(compile(code, "posted.py", "exec"), scope, names)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(names.get("result")).encode()]
