"""Hides a mold's objects from the collector, which writes to every object that it visits.

The app must not notice, so its own calls that look at the whole heap thaw it first.
"""

import gc
from functools import wraps

OLDEST = 2

# Python's own, which see only what is not frozen.
collect, get_objects = gc.collect, gc.get_objects
_freeze, _get_referrers = gc.freeze, gc.get_referrers


class Freezer:
    def __init__(self) -> None:
        self.is_frozen = False
        # The app wants what is frozen left alone, and no later mold has added to that.
        self._app_froze = False

    def watch(self) -> None:
        """Before the app loads."""

        @wraps(_freeze)
        def freeze() -> None:
            self.is_frozen = self._app_froze = True
            _freeze()

        @wraps(collect)
        def collect_for_app(generation: int = OLDEST) -> int:
            self._thaw_for_app(generation)
            return collect(generation)

        @wraps(get_objects)
        def objects_for_app(generation: int | None = None) -> list[object]:
            self._thaw_for_app(generation)
            return get_objects(generation)

        @wraps(_get_referrers)
        def referrers_for_app(*objects: object) -> list[object]:
            self._thaw_for_app(OLDEST)
            return [each for each in _get_referrers(*objects) if each is not objects]

        vars(gc).update(
            freeze=freeze,
            collect=collect_for_app,
            get_objects=objects_for_app,
            get_referrers=referrers_for_app,
        )

    def freeze(self, *, is_boot: bool) -> None:
        self.is_frozen = True
        self._app_froze = self._app_froze and is_boot
        _freeze()

    def thaw(self) -> None:
        self.is_frozen = False
        gc.unfreeze()

    def _thaw_for_app(self, generation: int | None) -> None:
        if self.is_frozen and not self._app_froze and generation in (None, OLDEST):
            self.thaw()
