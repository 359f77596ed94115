"""Builds, checks and drops a store's indexes, while the app writes.

Every sidecar files what its Component declares. One, elected through the store, makes the passes.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable
from time import monotonic

import msgspec
from msgspec.structs import replace

from statecar.errors import StateError
from statecar.state import lease
from statecar.state.election import Deposed, Election, Seat
from statecar.state.index_record import IndexEntry, Phase, with_declared, with_doubts, without_doubted
from statecar.state.store import Store
from statecar.stores.query import IndexOutOfStep
from statecar.text import quote

log = logging.getLogger(__name__)

CHECK_SECONDS = 60.0
"""The rest between two passes over a complete index."""
DOUBT_SECONDS = 10.0
"""How long a sidecar has to say that it still declares an index."""
RETRY_SECONDS = 10.0
SAVE_SECONDS = 1.0
_STEP_SECONDS = 24 * 3600.0
# How many times as long as a step took the indexer then rests.
_BUILD_REST, _CHECK_REST = 0.5, 19.0


class _Pass(msgspec.Struct, frozen=True):
    epoch: str = ""
    checks: int = 0
    cursor: str | None = None
    keys: int = 0
    mended: int = 0


class _Progress(msgspec.Struct, frozen=True):
    passes: dict[str, _Pass] = {}


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store, self._indexes = store, store.indexes
        self._holder, self._declared = f"{store.plan.app_id}/{store.plan.name}", store.plan.indexes
        self._election = Election(store.shared_key(store.plan.prefix, "indexer", Seat()), _Progress())
        self._seen_at: dict[str, tuple[tuple[str, int], float]] = {}
        """When this sidecar first saw each index as it now is."""
        self._failed_at: dict[str, float] = {}
        self._is_leading = False
        if store.indexes.are_kept_by_writers:
            store.indexes.obstacle = lambda: store.outside_writer
        store.indexes.keys_done = lambda name, entry: self._saved_pass(name, entry).keys

    @classmethod
    def start(cls, store: Store) -> None:
        """For a store that serves. With no index, this costs nothing."""
        if store.plan.capabilities.indexes:
            indexer = cls(store)
            store.spawn(indexer._keep(indexer._file_declared))
            store.spawn(indexer._keep(indexer._withdraw_undeclared))
            store.spawn(indexer._keep(indexer._check))
            store.spawn(indexer._keep(indexer._stand_for_election))

    @property
    def _is_shut(self) -> bool:
        """The data has left this place, or is on its way here, and then the move builds the indexes."""
        return self._store.gate.is_active and self._store.gate.refusal is not None

    async def _keep(self, chore: Callable[[], Awaitable[None]]) -> None:
        """Does the chore after each reading of the keyspace record that has to do with indexes."""
        while True:
            await self._indexes.was_read.wait()
            self._indexes.was_read.clear()
            try:
                if not self._is_shut:
                    await chore()
            except Deposed:
                pass
            except StateError as error:
                if self._is_shut:
                    continue
                if self._indexes.problem != str(error):
                    log.warning("store %s: its indexes must wait: %s", quote(self._store.plan.name), error)
                self._indexes.problem = str(error)
                await asyncio.sleep(lease.LEASE_SECONDS)

    async def _file_declared(self) -> None:
        if with_declared(self._indexes.entries, self._holder, self._declared) != self._indexes.entries:
            await self._indexes.update(lambda entries: with_declared(entries, self._holder, self._declared))
            self._indexes.problem = ""

    async def _check(self) -> None:
        await self._store.run(lambda store: store.indexes.check())

    async def _withdraw_undeclared(self) -> None:
        """Generations cannot be compared, so an index stays for as long as any sidecar answers for it."""
        await self._withdraw(self._holder, self._declared)
        arrival, plan = self._store.gate.arrival, self._store.plan
        if arrival and arrival.complete and arrival.component != plan.name:  # it is deleted after a move
            await self._withdraw(f"{plan.app_id}/{arrival.component}", ())

    async def _withdraw(self, holder: str, declared: tuple[str, ...]) -> None:
        if not self._doubts(holder, declared):
            return
        await self._indexes.update(lambda entries: with_doubts(entries, holder, declared))
        doubts = self._doubts(holder, declared)
        await asyncio.sleep(DOUBT_SECONDS)
        await self._indexes.update(lambda entries: without_doubted(entries, holder, doubts))
        if self._doubts(holder, declared):
            await asyncio.sleep(2 * DOUBT_SECONDS)

    def _doubts(self, holder: str, declared: tuple[str, ...]) -> dict[str, str]:
        return {
            name: entry.holders[holder]
            for name, entry in self._indexes.entries.items()
            if holder in entry.holders and name not in declared
        }

    async def _stand_for_election(self) -> None:
        if not self._due():
            return
        self._is_leading = False
        term = asyncio.create_task(self._election.run(self._lead))
        try:
            while not term.done() and (self._is_leading or self._due()):
                await asyncio.wait([term], timeout=lease.LEASE_SECONDS / 3)
        finally:
            term.cancel()
            await asyncio.wait([term])
        if not term.cancelled():
            term.result()
        entries = self._indexes.entries
        await self._election.resign(
            forget=not any(self._saved_pass(*each).cursor for each in entries.items())
        )
        self._indexes.problem = ""

    def _due(self) -> list[str]:
        """The indexes that need a pass now."""
        entries, now = self._indexes.entries, monotonic()
        seen_at = {name: ((entry.epoch, entry.checks), now) for name, entry in entries.items()}
        seen_at |= {
            name: seen for name, seen in self._seen_at.items() if seen[0] == seen_at.get(name, [0])[0]
        }
        self._seen_at = seen_at
        return [
            name
            for name, entry in entries.items()
            if (entry.phase is not Phase.READY or now - seen_at[name][1] >= CHECK_SECONDS)
            and not (entry.phase is Phase.BUILDING and self._indexes.obstacle())
            and now - self._failed_at.get(name, -math.inf) >= RETRY_SECONDS
        ]

    async def _lead(self, _saved: _Progress) -> None:
        self._is_leading = True
        await self._store.lease.read_now()
        while due := self._due():
            name = min(due, key=lambda name: (self._is_ready(name), self._seen_at[name][1]))
            entry = self._indexes.entries[name]
            if entry.phase not in (Phase.READY, Phase.REPAIRING):  # every sidecar must follow it first
                await asyncio.sleep(self._seen_at[name][1] + lease.LEASE_SECONDS - monotonic())
            try:
                await self._advance(name, entry)
            except Deposed:
                raise
            except StateError as error:
                if self._is_shut:
                    return
                self._failed_at[name] = monotonic()
                await self._note_failure(name, entry, error)

    def _is_ready(self, name: str) -> bool:
        return self._indexes.entries[name].phase is Phase.READY

    async def _advance(self, name: str, entry: IndexEntry) -> None:
        done = _Pass() if entry.phase is Phase.RETIRING else await self._make_pass(name, entry)
        if done:
            await self._indexes.update_entry(name, entry.epoch, lambda now: _after_pass(now, done.mended))

    async def _make_pass(self, name: str, entry: IndexEntry) -> _Pass | None:
        """None if it was left unfinished."""
        at, saved_at = self._saved_pass(name, entry), monotonic()
        is_check, drop = entry.phase is Phase.READY, entry.phase is Phase.DROPPING
        while (now := self._indexes.entries.get(name)) and now.epoch == entry.epoch:
            if is_check and not all(map(self._is_ready, self._due())):
                break  # other work is more urgent
            if entry.phase is Phase.BUILDING and self._indexes.obstacle():
                break  # the operator's word of a writer can come after the edit that declares the index
            began, cursor = monotonic(), at.cursor
            step = await self._store.run(
                lambda store: store.indexes.step(name, cursor, drop=drop),  # noqa: B023
                timeout=_STEP_SECONDS,
            )
            at = replace(at, cursor=step.cursor, keys=at.keys + step.keys, mended=at.mended + step.mended)
            if is_check and at.mended:
                await self._indexes.set_aside(name, entry.epoch, _bypassed(at.mended))
                break
            if at.cursor is None:
                return at
            took = monotonic() - began
            if monotonic() - saved_at >= SAVE_SECONDS or (entry.phase is Phase.REPAIRING and step.mended):
                await self._election.save(_Progress({**self._election.progress.passes, name: at}))
                saved_at = monotonic()
            await asyncio.sleep(min(took * (_CHECK_REST if is_check else _BUILD_REST), 1.0))
        return None

    def _saved_pass(self, name: str, entry: IndexEntry) -> _Pass:
        saved = self._election.progress.passes.get(name)
        is_current = saved and (saved.epoch, saved.checks) == (entry.epoch, entry.checks)
        return saved if saved and is_current else _Pass(entry.epoch, entry.checks)

    async def _note_failure(self, name: str, entry: IndexEntry, error: StateError) -> None:
        problem = str(error)
        if isinstance(error, IndexOutOfStep) and entry.phase is not Phase.DROPPING:
            await self._indexes.set_aside(name, entry.epoch, problem)
        elif problem != entry.problem:
            log.warning("store %s: the index %s: %s", quote(self._store.plan.name), quote(name), problem)
            with contextlib.suppress(StateError):
                await self._indexes.update_entry(name, entry.epoch, lambda now: replace(now, problem=problem))


def _after_pass(entry: IndexEntry, mended: int) -> IndexEntry | None:
    match entry.phase:
        case Phase.READY:
            return replace(entry, checks=entry.checks + 1, problem="")
        case Phase.REPAIRING if mended:
            return entry.entering(Phase.REPAIRING, _bypassed(mended))
        case Phase.BUILDING | Phase.REPAIRING:
            return entry.entering(Phase.READY)
        case Phase.RETIRING:
            return entry.entering(Phase.DROPPING)
        case Phase.DROPPING:
            return entry.entering(Phase.BUILDING) if entry.holders else None


def _bypassed(mended: int) -> str:
    return (
        f"{mended} of its entries were missing or wrong: something writes these keys without keeping the "
        "index, such as daprd's own driver or an older Statecar"
    )
