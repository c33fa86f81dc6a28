"""Gives each worker's shutdown a start-up of its own.

A start-up that left no trace is *carried*: a fork has its lifespan, and goes on with it. Any other
is *repeated*: a fork abandons the lifespan that it has inherited, and starts up for itself.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap

from refork import errors, live_memory
from refork.adapters import Holding
from refork.asgi.lifespan import Lifespan
from refork.asgi.registries import Registries
from refork.asgi.tasks import Tasks
from refork.asgi.traces import Traces

# Bytes of abandoned start-ups that a mold may hold, however little it has to share.
_SMALL = 8 << 20
_LONGEST_REASON = 512
_REPEAT_ADVICE = (
    "Let the start-up make anew all that it uses. If the lifespan can shut down and start up again "
    "in one process, set `asgi.lifespan: restart`"
)
_SIZE_ADVICE = "Load that when the app is imported, and every worker shares it"


class Balance:
    """Made once, and inherited. It describes the last start-up of this process or its ancestors."""

    def __init__(self, lifespan: Lifespan, tasks: Tasks) -> None:
        self.must_repeat = False
        self.reached_out = False
        self._lifespan = lifespan
        self._tasks = tasks
        self._was_standing = False
        self._tried_to_reach_out = False
        self._started: Counter[str] = Counter()
        self._memory_at_first: int | None = None
        self._memory_of_start_ups = 0
        # Why the last repeated start-up failed, if it did. The whole lineage shares it.
        self._failure = mmap(-1, _LONGEST_REASON)

    @contextmanager
    def starting_up(self) -> Iterator[list[str]]:
        """Yields a list that has, afterwards, the ways in which a repetition went wrong."""
        faults: list[str] = []
        registries = Registries() if self.must_repeat else None
        traces, memory = Traces(), live_memory.known_size()
        try:
            with traces.watching():
                yield faults
        except Exception as error:
            if registries:
                self._note_failure(errors.summary(error))
            raise
        if registries:
            if self._was_standing and not self._lifespan.is_standing:
                failure = self._lifespan.failure
                faults.append(f"it raised {errors.summary(failure)}" if failure else "it ended")
            started = Counter(self._tasks.started_by_lifespan(for_good=False))
            faults += [f"it did not start {name}" for name in self._started - started]
            faults += [f"it added to {name} again" for name in registries.grown()]
            if self._tried_to_reach_out and not traces.tried_to_reach_out:
                faults.append("it did nothing outside the process")
            self._note_failure(", and ".join(faults))
        self.reached_out, self._tried_to_reach_out = traces.reached_out, traces.tried_to_reach_out
        # A task that is still on its way to its first round may yet do anything.
        self.must_repeat |= not self._tasks.are_idle() or traces.reached_out or traces.made_an_id
        self._was_standing = self._lifespan.is_standing
        self._started = Counter(self._tasks.started_by_lifespan(for_good=True))
        self._memory_at_first = self._memory_at_first or memory
        gained = live_memory.known_size() - memory
        self._memory_of_start_ups += max(gained - traces.imported_bytes, 0)

    def holdings(self) -> Iterator[Holding]:
        if not self.must_repeat:
            return
        if reason := self._failure[:].rstrip(b"\0").decode(errors="replace"):
            yield _obstacle(f"a lifespan that cannot start up again ({reason})", _REPEAT_ADVICE)
        # The mold would keep a copy that no worker uses, which must not outweigh what they share.
        unused = self._memory_of_start_ups
        shared = live_memory.known_size() - (self._memory_at_first or 0) - unused
        if unused > max(shared, _SMALL):
            state = "a lifespan that loads much, and must start up again in each worker"
            yield _obstacle(state, _SIZE_ADVICE)

    def _note_failure(self, reason: str) -> None:
        self._failure[:] = reason.encode()[:_LONGEST_REASON].ljust(_LONGEST_REASON, b"\0")


def _obstacle(state: str, advice: str) -> Holding:
    return Holding("library", None, "unsafe", state, advice, "the app")
