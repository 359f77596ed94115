"""The reads that a database may answer better than a scan can: selections, totals and key ranges.

They cover an app's plain keys, and name them without their prefix.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from statecar.state.batches import BATCH_BYTES
from statecar.state.budget import Claim, Use
from statecar.state.changes import is_strong
from statecar.state.index_settings import KEY_ORDER
from statecar.state.indexes import Indexes
from statecar.state.keys import PLAIN
from statecar.state.plan import Plan
from statecar.state.reads import KeyPage, ReadOptions, Record
from statecar.stores.base import Candidates as Candidates
from statecar.stores.base import Driver
from statecar.stores.common import prefix_end
from statecar.stores.query import KeyRange, Position, Selection, Totals

# A page is held several times over as it comes off the wire, and may be one value of the largest size.
_PAGE_BYTES = 4 * BATCH_BYTES
_KEY_PAGE_BYTES = 2**20


class Selector:
    def __init__(
        self,
        plan: Plan,
        driver: Driver[Any],
        indexes: Indexes,
        claim: Callable[[Use], Claim],
        with_etag_suffix: Callable[[Record], Record],
    ) -> None:
        self._plan, self._driver, self._indexes, self._claim = plan, driver, indexes, claim
        self._root, self._with_etag_suffix = plan.prefix, with_etag_suffix

    @property
    def orders_keys(self) -> bool:
        return self._plan.capabilities.key_ranges or self._indexes.orders_keys

    async def keys(
        self, prefix: str, start: str, end: str | None, limit: int, options: ReadOptions, *, reverse: bool
    ) -> KeyPage:
        """The cursor is the last key that was looked at. Raises `IndexSetAside`."""
        root, first = self._root, self._root + max(prefix, start)
        beyond = min(filter(None, (prefix_end(root + prefix), end and root + end)), default=None)
        if end == "" or (beyond is not None and beyond <= first):
            return KeyPage([], None)
        used = () if self._plan.capabilities.key_ranges else (self._indexes.named(KEY_ORDER),)
        with self._claim(Use.READ) as room:
            await room.resize(_KEY_PAGE_BYTES)
            page = await self._indexes.relying_on(
                used,
                lambda: self._driver.scan_range(
                    KeyRange(root, first, beyond, reverse, root + prefix), limit, self._is_strong(options)
                ),
            )
        return KeyPage(
            [key for stored in page.keys if (key := self._own(stored))],
            None if page.cursor is None else page.cursor[len(root) :],
            {key[len(root) :]: partition for key, partition in page.partitions.items()},
        )

    async def select(self, wanted: Selection, cursor: str | None, options: ReadOptions) -> Candidates | None:
        """The values are as stored. Raises `IndexSetAside`."""
        with self._claim(Use.READ) as room:
            selection = replace(self._as_stored(wanted, options), searching=partial(_lending, room))
            await room.resize(_PAGE_BYTES)
            page = await self._indexes.relying_on(
                selection.indexes, lambda: self._driver.select(selection, cursor)
            )
        if page is None:
            return None
        ordered, loose = (
            [
                (key, self._with_etag_suffix(found) if isinstance(found, Record) else found)
                for stored, found in rows
                if (key := self._own(stored))
            ]
            for rows in (page.ordered, page.loose)
        )
        return Candidates(ordered, loose, page.cursor)

    async def totals(self, wanted: Selection, path: str, options: ReadOptions) -> Totals | None:
        """Raises `IndexSetAside`."""
        if not self._root and self._plan.common.has_outbox:  # the database would count its markers
            return None
        selection = self._as_stored(wanted, options)
        totals = await self._indexes.relying_on(
            selection.indexes, lambda: self._driver.totals(selection, path)
        )
        return totals and replace(
            totals, loose=[key for stored in totals.loose if (key := self._own(stored))]
        )

    def _as_stored(self, wanted: Selection, options: ReadOptions) -> Selection:
        return replace(
            wanted,
            root=self._root,
            prefix=self._root + wanted.prefix,
            after=wanted.after and Position(wanted.after.values, self._root + wanted.after.key),
            max_bytes=BATCH_BYTES,
            strong=self._is_strong(options),
        )

    def _own(self, stored_key: str) -> str | None:
        key = stored_key[len(self._root) :]
        return key if self._plan.is_under(self._root, stored_key) and PLAIN.holds(key) else None

    def _is_strong(self, options: ReadOptions) -> bool:
        asked = bool(options.consistency and is_strong(options.consistency, self._plan))
        return asked or (options.latest and self._plan.capabilities.strong and self._driver.scans_strongly)


@contextlib.asynccontextmanager
async def _lending(room: Claim) -> AsyncIterator[None]:
    room.release()
    yield
    await room.resize(_PAGE_BYTES)
