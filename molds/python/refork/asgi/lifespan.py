"""The lifespan protocol. Its task waits between start-up and shutdown, and so crosses a fork."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from refork import errors, origins
from refork.errors import ReforkError
from refork.orders import Orders

Message = dict[str, Any]

# Set for the lifespan's task, and so for all that it starts.
IS_WITHIN: ContextVar[bool] = ContextVar("refork_lifespan")
ADVICE = (
    "The app's lifespan made it. If that can shut down and start up again in one process, "
    "set `asgi.lifespan: restart`."
)


class Lifespan:
    """`start` and `stop` return futures, which end with the app's answer."""

    def __init__(
        self, app: Callable[..., Any], loop: asyncio.AbstractEventLoop, orders: Orders
    ) -> None:
        self.state: dict[str, Any] = {}
        self.has_started = False
        self.task: asyncio.Task[None] | None = None
        self._app = app
        self._loop = loop
        self._orders = orders
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._phase = ""
        self._answer = loop.create_future()
        # It has started up, and has asked for its next event.
        self.is_standing = False
        self._is_watched = False
        # What it has raised, if it has ended.
        self.failure: BaseException | None = None
        # Why it has ended before it was told to.
        self._collapse: BaseException | None = None

    def start(self, advice: str | None) -> asyncio.Future[None]:
        self.state, self.has_started, self._events = {}, True, asyncio.Queue()
        self.is_standing = self._is_watched = False
        self.failure = None
        context = copy_context()
        context.run(IS_WITHIN.set, True)
        if advice:
            context.run(origins.ADVICE.set, advice)
        self.task = context.run(self._loop.create_task, self._run())
        return self._ask("startup")

    def abandon(self) -> None:
        """In a fork that will start up for itself."""
        self.has_started = self.is_standing = False

    def watch(self) -> None:
        """Ends the start-up. If the lifespan collapses later on, this worker is replaced."""
        if self._collapse:
            raise self._collapse
        self._is_watched = True

    def stop(self) -> asyncio.Future[None]:
        self.has_started = self.is_standing = False
        answer = self._ask("shutdown")
        if not self.task or self.task.done():
            answer.set_result(None)
        return answer

    def _ask(self, phase: str) -> asyncio.Future[None]:
        self._phase, self._answer = phase, self._loop.create_future()
        self._events.put_nowait({"type": f"lifespan.{phase}"})
        return self._answer

    async def _run(self) -> None:
        version = {"version": "3.0", "spec_version": "2.0"}
        scope = {"type": "lifespan", "asgi": version, "state": self.state}
        failure = None
        try:
            await self._app(scope, self._receive, self._send)
        except asyncio.CancelledError:
            pass
        except BaseException as error:
            self.failure = failure = error
        if self.is_standing:
            self._give_up(failure or ReforkError("the app's lifespan ended before its shutdown"))
        elif failure:
            self._log(failure)
        if not self._answer.done():
            self._answer.set_result(None)

    def _give_up(self, cause: BaseException) -> None:
        """What the lifespan held is closed, and every request that needs it would fail."""
        self._collapse = cause
        if self._is_watched:
            self._orders.log_error(cause, "lifespan")
            self._orders.report("broken")

    def _log(self, error: BaseException) -> None:
        if self._answer.done() and self._answer.exception():
            return  # It has been told already.
        if self._phase == "startup" and not self._events.empty():
            message = f"the app has no lifespan: {errors.summary(error)}"
            self._orders.report("log", level="debug", message=message)
        else:
            self._orders.log_error(error, "lifespan")

    async def _receive(self) -> Message:
        if self._phase == "startup" and self._answer.done() and not self._answer.exception():
            self.is_standing = True
        return await self._events.get()

    async def _send(self, message: Message) -> None:
        kind = message["type"]
        if self.is_standing and kind.startswith("lifespan.shutdown."):
            return  # Frameworks send this on their way out, and `_run` sees why they left.
        expected = (f"lifespan.{self._phase}.complete", f"lifespan.{self._phase}.failed")
        if kind not in expected or self._answer.done():
            raise RuntimeError(f"the ASGI message {kind!r} is out of place in the lifespan")
        if kind == expected[0]:
            self._answer.set_result(None)
            return
        # Frameworks give a whole traceback, whose last line names the error.
        text = str(message.get("message") or "it gave no reason").strip()
        failure = ReforkError(f"the app's lifespan {self._phase} failed: {text.splitlines()[-1]}")
        failure.details = text if "\n" in text else ""
        self._answer.set_exception(failure)
