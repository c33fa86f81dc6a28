"""Exceptions and stacks as text for the monitor's log, without refork's own frames."""

import sys
from traceback import StackSummary, TracebackException, extract_stack, format_exception_only
from types import FrameType

_HIDDEN_FILES = ("<refork>/", "<frozen importlib.")


class ReforkError(Exception):
    """A problem that its message explains in full, so that it needs no traceback."""

    # Shown in place of one.
    details = ""


def summary(error: BaseException) -> str:
    if isinstance(error, ReforkError):
        return str(error)
    lines = "".join(format_exception_only(error)).splitlines()
    # A SyntaxError starts with indented lines that show the source.
    return next((line for line in lines if not line.startswith(" ")), type(error).__name__)


def backtrace(error: BaseException) -> str:
    if isinstance(error, ReforkError):
        return error.details
    whole = TracebackException.from_exception(error)
    pending: list[TracebackException | None] = [whole]
    while pending:
        if part := pending.pop():
            part.stack = _of_the_app(part.stack)
            pending += [part.__cause__, part.__context__, *(getattr(part, "exceptions", ()) or ())]
    return "".join(whole.format()).rstrip()


def stack(frame: FrameType) -> str:
    """Where a running request stands, from the app's entry point inwards."""
    frames = extract_stack(frame)
    ours = [at for at, entry in enumerate(frames) if entry.filename.startswith("<refork>/")]
    del frames[: min(ours, default=0)]
    return as_text(frames)


def as_text(frames: StackSummary) -> str:
    return "".join(_of_the_app(frames).format()).rstrip()


def _of_the_app(frames: StackSummary) -> StackSummary:
    return StackSummary.from_list(
        [frame for frame in frames if not frame.filename.startswith(_HIDDEN_FILES)]
    )


def exit_status(error: BaseException) -> int:
    """Prints what Python would, for an exception that ends the program."""
    status = error.code if isinstance(error, SystemExit) else backtrace(error)
    if isinstance(status, int | None):
        return status or 0
    print(status, file=sys.stderr)
    return 1
