"""A database's notifications, shared by all who watch one space."""

import asyncio
from collections.abc import Callable

from statecar.errors import NotSupported, StateError
from statecar.state.keys import Space
from statecar.state.store import Store
from statecar.telemetry.log_limit import limited_logger
from statecar.text import quote

log = limited_logger(__name__)

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0

Listener = Callable[[str | None], None]
"""Takes the key; None means that anything may have changed."""


class Feed:
    def __init__(self, store: Store, space: Space) -> None:
        self.listeners: set[Listener] = set()
        self.is_live = False
        """Whether every write is being reported. If not, watchers poll."""
        self.tried = asyncio.Event()
        self._store, self._space = store, space
        self._task = asyncio.create_task(self._follow())

    def close(self) -> None:
        self._task.cancel()

    async def _follow(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            try:
                await self._store.changes(self._space, self._notify)
            except NotSupported:
                return
            except StateError as error:
                if self.is_live:
                    pause = _SHORTEST_PAUSE
                    name = quote(self._store.plan.name)
                    log.warning("store %s: watches poll until notifications return: %s", name, error)
            finally:
                self.is_live = False
                self.tried.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _notify(self, key: str | None) -> None:
        if key is None:
            self.is_live = True
            self.tried.set()
        for listener in self.listeners:
            listener(key)
