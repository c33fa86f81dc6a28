"""An app that is measured, and the requests that it is sent."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from support import Client
from support.real_apps import depot, wagtail
from support.real_apps.site import Site
from support.real_apps.stack import Stack

from .traffic import Page

# Of the rows that an app is seeded with.
SIZE = 500


@dataclass(frozen=True)
class Workload:
    site: Site
    mix: Mapping[str, int] = field(default_factory=lambda: {"/": 1})
    admin_cookie: str = ""
    # Of routes that the mix lacks.
    rare_paths: tuple[str, ...] = ()
    # False where only refork is installed.
    has_peers: bool = True
    # For an app that needs services. Once those are started, it has a journey too.
    stack: type[Stack] | None = None
    journey: Callable[[Client, int], None] | None = None

    @contextlib.contextmanager
    def started(self) -> Iterator["Workload"]:
        """With any services that it needs, new for each run."""
        with contextlib.ExitStack() as exits:
            stack = self.stack(self.site, exits) if self.stack else None
            yield replace(self, site=stack.site, journey=stack.journey) if stack else self

    def first_pages(self) -> list[Page]:
        return []

    def pages(self, seed: int) -> Iterator[Page]:
        """Endless, the same for the same seed, and true to the mix in every 100 requests."""
        dice = random.Random(seed)
        deck = [template for template, share in self.mix.items() for _ in range(share)]
        while True:
            dice.shuffle(deck)
            for template in deck:
                index = dice.randrange(SIZE)
                path = template.format(
                    index=index,
                    item=index + 1,
                    page_id=index + wagtail.FIRST_PAGE_ID,
                    author=index % 20 + 1,
                    kind=depot.KINDS[index % len(depot.KINDS)],
                    project=index % 5,
                    page=dice.randint(1, 2),
                    wiki=dice.randrange(10),
                    word=dice.choice(("archive", "order", "report", "garden", "market")),
                )
                yield Page(path, self.admin_cookie if path.startswith("/admin/") else "")
