"""Finds the matches of a query or an aggregate: through the database if it can help, and else by a scan.

Either way, each value is judged here.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, TypeVar

from msgspec.structs import replace

from statecar.errors import StateError, Unavailable
from statecar.service.keyspace.scan import BudgetedScan, PushdownTooSlow
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.service.query.advice import scan_refusal
from statecar.service.query.filters import compile_filter
from statecar.state.index_settings import MAX_INDEXES
from statecar.state.indexes import IndexSetAside
from statecar.state.reads import KeyPage, Record, Result
from statecar.state.selector import Candidates
from statecar.state.store import Store
from statecar.stores.documents import document
from statecar.stores.query import Selection, Totals
from statecar.telemetry.log_limit import limited_logger
from statecar.telemetry.tally import Spending, Spent, tally
from statecar.text import quote

log = limited_logger(__name__)

T = TypeVar("T")

MOST_CANDIDATES = 5000
"""On one page."""
_GROWTH = 8
_SECONDS_PER_TURN = 0.001
_BYTES_PER_DIGEST = 100

Take = Callable[[str, Record, Any], bool]
"""Gets the key, record and document of a match.

If `scan.try_to_keep` refuses it, this returns False, and is called again once there is room.
"""


async def answer(
    service: StateService, name: str, scope: Scope, work: Callable[[BudgetedScan], Awaitable[T]]
) -> T:
    """Starts `work` afresh whenever an index that it relied on is set aside, or the database is too slow."""
    started, succeeded, name = perf_counter(), False, service.registry.slot(name).name
    may_push_down, metrics, noted = True, service.registry.metrics, tally()
    read_before = noted.keys_read
    try:
        for _ in range(MAX_INDEXES):
            with BudgetedScan(service, name, scope) as scan, contextlib.suppress(IndexSetAside):
                scan.may_push_down = may_push_down
                try:
                    result = await work(scan)
                except PushdownTooSlow:
                    log.warning(
                        "store %s: the database took too long over a query, which now scans", quote(name)
                    )
                    may_push_down = False
                    continue
                finally:
                    metrics.scans[name] += scan.is_unindexed
                succeeded = True
                return result
        raise Unavailable("the store's indexes kept changing during this call")
    finally:
        metrics.keys_read[name] += noted.keys_read - read_before
        metrics.calls[name, "query", succeeded].observe(perf_counter() - started)


class Matches:
    def __init__(self, scan: BudgetedScan, store: Store, wanted: Selection) -> None:
        """The keys in `wanted` are as the caller names them."""
        self.keys_read = 0
        self._scan, self._store = scan, store
        scan.planned_for = store
        self._wanted = replace(wanted, indexes=store.indexes.ready)
        self._test = compile_filter(wanted.filter)
        self._may_push_down = scan.may_push_down and not (scan.scope.actor_type or store.plan.encoding)
        self._keys_met = 0
        self._seen: set[bytes] = set()  # digests, as keys can be long
        self._turn_ends = perf_counter() + _SECONDS_PER_TURN

    async def totals(self, path: str) -> Totals | None:
        return await self._scan.totals(self._wanted, path) if self._may_push_down else None

    async def from_database(
        self, take: Take, take_ordered: Take, is_enough: Callable[[], bool] = lambda: False
    ) -> bool:
        """False if the database cannot help, in which case nothing was taken."""
        wanted, cursor = self._wanted, None
        while self._may_push_down and (page := await self._scan.candidates(wanted, cursor)) is not None:
            with Spending(Spent.FILTER):
                await self._judge_candidates(page, take, take_ordered)
            if (cursor := page.cursor) is None or is_enough():
                return True
            wanted = replace(wanted, limit=min(_GROWTH * wanted.limit, MOST_CANDIDATES))
            await asyncio.sleep(0)
        if cursor is not None:
            raise IndexSetAside("the store changed its plan")
        self._scan.is_unindexed = True
        return False

    async def from_scan(self, take: Take) -> None:
        async for page in self._scan.pages():
            await self.from_keys(page, take)

    async def from_keys(
        self, page: KeyPage, take: Take, is_enough: Callable[[], bool] = lambda: False
    ) -> bool:
        """Whether it stopped early, because of `is_enough`."""
        if self._store.plan.capabilities.scan_repeats:
            page.keys = [key for key in page.keys if self._is_new(key)]
            await self._scan.reserve(_BYTES_PER_DIGEST * len(page.keys))
        keys = list(page.keys)
        while keys:
            await asyncio.sleep(0)
            # At first only as many as would fill a page, and then as many again as have been read.
            most = max(self._wanted.limit - self.keys_read, 0) or self.keys_read
            batch = await self._scan.some_values(keys[:most], page.partitions)
            self.keys_read += len(batch)
            with Spending(Spent.FILTER):
                for at in range(len(batch)):  # no variable may keep a value past its batch
                    while not self._consider(keys[at], batch[at], take):
                        await self._scan.wait_to_keep()
                    if is_enough():
                        return True
                    await self._end_of_row()
            del keys[: len(batch)], batch
        return False

    async def _judge_candidates(self, page: Candidates, take: Take, take_ordered: Take) -> None:
        count = len(page.loose) + len(page.ordered)
        self.keys_read += count
        tally().keys_read += count
        for rows, taker in ((page.loose, take), (page.ordered, take_ordered)):
            for at in range(len(rows)):
                if self._scan.scope.holds(key := rows[at][0]) and self._is_new(key):
                    while not self._consider(key, self._scan.decode(rows[at][1]), taker):
                        await self._scan.wait_to_keep()
                    await self._end_of_row()
            rows.clear()
        await self._scan.reserve(_BYTES_PER_DIGEST * count)

    def _consider(self, key: str, found: Result, take: Take) -> bool:
        """A parsed value can be thirty times its text, so it must be gone before another scan's turn."""
        if isinstance(found, StateError):  # leaving it out would be a wrong answer
            found.args = (f"key {quote(key)}: {self._store.plan.redact(str(found))}",)
            raise found
        if found and self._test(parsed := document(found.value)):
            return take(key, found, parsed)
        return True

    async def _end_of_row(self) -> None:
        self._keys_met += 1
        if self._keys_met > self._store.plan.common.max_scan_keys:
            raise scan_refusal(self._store, self._wanted, bool(self._scan.scope.actor_type))
        if perf_counter() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = perf_counter() + _SECONDS_PER_TURN

    def _is_new(self, key: str) -> bool:
        count = len(self._seen)
        self._seen.add(hashlib.blake2b(key.encode(), digest_size=12).digest())
        return len(self._seen) > count
