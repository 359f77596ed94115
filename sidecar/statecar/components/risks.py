"""Follows what a store's driver says of its database's settings. A risk never makes a store unready."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from statecar.errors import StateError
from statecar.state.store import Store
from statecar.stores.risk import Risk
from statecar.text import quote

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 15.0


class Risks:
    """One slot's. It outlasts reloads, so that each risk is logged once."""

    def __init__(self, name: str, changed: Callable[[], None]) -> None:
        self.found: tuple[Risk, ...] = ()
        self._name, self._changed = name, changed
        self._store: Store | None = None

    def follow(self, store: Store | None) -> None:
        """Call it whenever another store serves."""
        if not (store and self._store and store.plan.database == self._store.plan.database):
            self.found = ()
        self._store = store
        if store:
            store.spawn(self._keep_checking(store))

    async def check(self) -> None:
        """While the database does not answer, what was last found stands."""
        if store := self._store:
            with contextlib.suppress(StateError):
                found = await store.risks()
                if store is self._store and found != self.found:
                    self._note(found)

    async def _keep_checking(self, store: Store) -> None:
        while store is self._store:
            await self.check()
            await asyncio.sleep(INTERVAL_SECONDS)

    def _note(self, found: tuple[Risk, ...]) -> None:
        for risk in found:
            if risk not in self.found:
                log.warning("store %s: %s: %s", quote(self._name), risk.message, risk.fix)
        for reason in sorted({risk.reason for risk in self.found} - {risk.reason for risk in found}):
            log.info("store %s: the risk %s is gone", quote(self._name), reason)
        self.found = found
        self._changed()
