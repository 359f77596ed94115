"""One store's view of its indexes: which its writes keep, and which its queries may use."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from statecar.errors import BadRequest, OutcomeUnknown, StateError
from statecar.state.index_record import Entries, IndexEntry, Phase
from statecar.state.index_settings import KEY_ORDER, paths_of
from statecar.state.kept_indexes import KeptIndexes
from statecar.state.keys import PLAIN
from statecar.state.keyspace_record import KeyspaceRecord, RecordKey
from statecar.state.lease import Lease
from statecar.state.plan import Plan
from statecar.stores.base import Driver, Write
from statecar.stores.query import Index, IndexOutOfStep, IndexStep
from statecar.text import quote

log = logging.getLogger(__name__)

T = TypeVar("T")


class IndexSetAside(BadRequest):
    """The caller must start again without it. A `BadRequest`, so that retries and breakers ignore it."""


class IndexStatus(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    index: str
    phase: Phase
    declared_by: list[str]
    keys_done: int = 0
    problem: str = ""

    def sentence(self) -> str:
        roughly = int(float(f"{self.keys_done:.0e}"))
        done = f", at about {roughly:,} keys" if roughly else ""
        return f"The index {self.index} is {self.phase.lower()}{done}{self.problem and ': '}{self.problem}."


class Indexes:
    def __init__(self, plan: Plan, driver: Driver[Any], kept: KeptIndexes, lease: Lease) -> None:
        self.entries: Entries = {}
        """As of the latest reading of the keyspace record."""
        self.was_read = asyncio.Event()
        self.keys_done: Callable[[str, IndexEntry], int] = lambda _name, _entry: 0
        self.obstacle: Callable[[], str] = lambda: ""
        """Why no index may be built yet."""
        self.problem = ""
        """Why this sidecar cannot do its part in building them."""
        self._plan, self._driver, self._kept, self._lease = plan, driver, kept, lease
        self._distrusted: dict[str, str] = {}
        """The epoch in which each was found out of step here, in case the record cannot be told."""
        lease.followers.append(self._follow)

    @property
    def ready(self) -> tuple[Index, ...]:
        return tuple(self.named(name) for name in self.entries if self._is_ready(name))

    @property
    def are_kept_by_writers(self) -> bool:
        """False where the database keeps them by itself."""
        return type(self._driver).keep_indexes is not Driver.keep_indexes

    @property
    def orders_keys(self) -> bool:
        return self._is_ready(KEY_ORDER)

    def named(self, name: str) -> Index:
        return Index(self._plan.prefix, paths_of(name))

    def statuses(self) -> list[IndexStatus]:
        unfiled = IndexEntry(Phase.BUILDING, "")
        return [
            IndexStatus(
                name,
                entry.phase,
                sorted(entry.holders),
                self.keys_done(name, entry),
                entry.problem or ("" if entry.phase is Phase.READY else self.obstacle() or self.problem),
            )
            for name, entry in (dict.fromkeys(self._plan.indexes, unfiled) | self.entries).items()
        ]

    def progress(self) -> str:
        return " ".join(status.sentence() for status in self.statuses() if status.phase is not Phase.READY)

    async def update(self, change: Callable[[Entries], Entries]) -> None:
        """Changes the record, and follows the result."""
        record = next(record for record in self._lease.records if record.prefix == self._plan.prefix)
        await record.update(lambda found: replace(found, indexes=change(found.indexes)))
        await self._lease.read_now()

    async def update_entry(
        self, name: str, epoch: str, change: Callable[[IndexEntry], IndexEntry | None]
    ) -> None:
        """Does nothing if the index has left that epoch. None removes the entry."""

        def change_one(entries: Entries) -> Entries:
            if name not in entries or entries[name].epoch != epoch:
                return entries
            return {other: it for other, it in {**entries, name: change(entries[name])}.items() if it}

        await self.update(change_one)

    async def relying_on(self, used: Sequence[Index], read: Callable[[], Awaitable[T]]) -> T:
        """Raises `IndexSetAside` unless each index was complete throughout the read."""
        if not used:
            return await read()
        epochs = {name: self.entries[name].epoch for name in self.entries if self.named(name) in used}
        if len(epochs) < len(used) or not all(map(self._is_ready, epochs)):
            raise IndexSetAside("an index is no longer ready")
        try:
            result = await read()
        except IndexOutOfStep as error:
            for name, epoch in epochs.items():
                if self.named(name) == error.index:
                    with contextlib.suppress(StateError):  # the indexer tries again
                        await self.set_aside(name, epoch, str(error))
            raise IndexSetAside("an index is out of step") from None
        if monotonic() > self._lease.expires:
            await self._lease.renew()
        if not all(self._is_ready(name) and self.entries[name].epoch == epochs[name] for name in epochs):
            raise IndexSetAside("an index is no longer ready")
        return result

    async def set_aside(self, name: str, epoch: str, reason: str) -> None:
        reason = self._plan.redact(reason)
        if self._distrusted.get(name) != epoch:
            log.warning(
                "store %s: the index %s is set aside: %s", quote(self._plan.name), quote(name), reason
            )
        self._distrusted[name] = epoch
        await self.update_entry(name, epoch, lambda entry: entry.entering(Phase.REPAIRING, reason))

    async def check(self) -> None:
        """Starts a repair without waiting for a query to find the need."""
        for name, entry in self.entries.items():
            if self._distrusted.get(name) == entry.epoch:
                await self.set_aside(name, entry.epoch, "a query found it out of step")
            elif entry.phase is Phase.READY:
                try:
                    await self._driver.check_index(self.named(name))
                except IndexOutOfStep as error:
                    await self.set_aside(name, entry.epoch, str(error))

    def step(self, name: str, cursor: str | None, *, drop: bool) -> Awaitable[IndexStep]:
        return (self._driver.drop_index if drop else self._driver.build_index)(self.named(name), cursor)

    async def catch_up(self, writes: Sequence[Write]) -> None:
        """For writes that began before an index was added, and may have landed behind its builder."""
        root = self._plan.prefix
        keys = [
            write.key
            for write in writes
            if write.key.startswith(root) and PLAIN.holds(write.key[len(root) :])
        ]
        try:
            if keys and self._kept.by_root.get(root):
                await self._driver.reindex(root, keys)
        except StateError as error:
            raise OutcomeUnknown(f"the store took the write, but could not index it: {error}") from None

    def _is_ready(self, name: str) -> bool:
        if self._driver.is_read_only and self.are_kept_by_writers and not self._plan.indexes:
            return False  # to read one it would have to mend it, and its account may have no right to
        entry = self.entries.get(name)
        return entry is not None and entry.phase is Phase.READY and self._distrusted.get(name) != entry.epoch

    def _follow(self, record: RecordKey, found: KeyspaceRecord) -> None:
        root = record.prefix
        if root != self._plan.prefix or not self._plan.capabilities.indexes:
            return
        self.entries = found.indexes
        kept = tuple(
            self.named(name) for name, entry in self.entries.items() if entry.phase != Phase.DROPPING
        )
        self._kept.tell(self._driver, root, kept)
        if self.entries or self._plan.indexes:
            self.was_read.set()
