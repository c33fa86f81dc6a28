"""New Relic: its agent knows nothing of forks, and would report nothing from one.

A fork forgets the parent's sessions and data. A new worker connects before it serves, since the
agent drops the transactions that come earlier.
"""

import os
import sys
from collections.abc import Iterator
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_CONNECTING_SECONDS = 3.0


class NewRelic(Adapter):
    versions = ("9", "15")
    distribution = "newrelic"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By name: those that an ancestor had activated, with the ones linked to each.
        self._applications: dict[str, list[str]] = {}

    def in_child(self) -> None:
        if not (agent := _agent()):
            return
        for name, application in agent._applications.items():
            self._applications[name] = application.linked_applications
        type(agent)._instance_lock, agent._lock = Lock(), Lock()
        agent._applications, agent._process_id = {}, os.getpid()
        agent._harvest_shutdown = Event()
        agent._scheduler = type(agent._scheduler)(
            agent._harvest_timer, agent._harvest_shutdown.wait
        )
        name = agent._harvest_thread.name
        agent._harvest_thread = Thread(target=agent._harvest_loop, name=name, daemon=True)

    def in_worker(self) -> None:
        agent, deadline = _agent(), monotonic() + _CONNECTING_SECONDS
        for name, linked in self._applications.items():
            agent.activate_application(name, linked, timeout=0)
        for application in list(agent._applications.values()) if agent else ():
            application._connected_event.wait(deadline - monotonic())

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if thread.python and thread.name.startswith("NR-"):
                is_sending = any(
                    call.startswith("newrelic.common.agent_http") for call in thread.calls
                )
                yield thread.holding("passing" if is_sending and self.promoting else "safe")


def _agent() -> Any:
    agents = getattr(sys.modules.get("newrelic.core.agent"), "Agent", None)
    return agents and agents._instance
