import sys

if sys.hexversion < 0x030A0000:
    sys.exit("refork needs Python 3.10 or later, not " + sys.version.split()[0])
sys.path[:] = filter(None, sys.path)  # The app's files must not shadow the standard library.
with open(4, encoding="utf-8") as stream:
    fields = stream.read().split("\0")
sources = dict(zip(fields[::2], fields[1::2], strict=False))
exec(compile(sources["refork/embedded.py"], "<refork>/embedded.py", "exec"))
globals()["run"](sources)
