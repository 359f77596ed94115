"""The mover's side of the writers' journals."""

import asyncio
from collections.abc import AsyncIterator, Collection
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from statecar.moving.pace import Pace
from statecar.moving.tenure import Tenure
from statecar.state.lease import LEASE_SECONDS
from statecar.state.move_gate import WRITERS_SHARE
from statecar.state.move_journal import Consent, Head, Name, erase, head_key, page_key
from statecar.state.move_record import Move

_PAGES_AT_ONCE = 8
_MOST_ABSENT = 16
_GENTLE_SECONDS = 0.25
"""For which a catch-up keeps to the pace's batches. It must not fall behind, so the rest goes at once."""


class _Heard(NamedTuple):
    version: int
    at: float
    patience: float
    """Short until the head has changed: a former mover's silence is why this one was elected."""


class Follower:
    def __init__(self, tenure: Tenure, pace: Pace) -> None:
        self.heads: dict[str, Head] = {}
        self._tenure, self._store, self._pace = tenure, tenure.source.store, pace
        self._heard: dict[str, _Heard] = {}

    @property
    def present(self) -> dict[str, Head]:
        """The heads of the writers that may answer calls."""
        absent = {id for id, writer in self._tenure.move.writers.items() if writer.absent}
        return {id: head for id, head in self.heads.items() if not (id in absent or head.closed)}

    @property
    def all_agree(self) -> bool:
        return all(head.consent == Consent() for head in self.present.values())

    @property
    def has_loss(self) -> bool:
        writers = self._tenure.move.writers
        return any(not head.version or head.losses != writers[id].losses for id, head in self.heads.items())

    async def read_heads(self) -> None:
        await self._tenure.reread()
        writers = list(self._tenure.move.writers)
        heads = await asyncio.gather(*(head_key(self._store, writer).read() for writer in writers))
        before, self.heads = self.heads, dict(zip(writers, heads, strict=True))
        if any(head.version < before.get(id, head).version for id, head in self.heads.items()):
            self._tenure.copy_again()  # a failover has lost a listing

    async def pages(self, writer: str) -> AsyncIterator[tuple[int, list[Name]]]:
        """Those that have not been copied, several at a time, with the number of the next."""
        first, end = self._tenure.move.writers[writer].pages, self.heads[writer].pages
        for start in range(first, end, _PAGES_AT_ONCE):
            numbers = range(start, min(start + _PAGES_AT_ONCE, end))
            pages = await asyncio.gather(*(page_key(self._store, writer, each).read() for each in numbers))
            if not all(page.names for page in pages):  # evicted, or lost in a failover
                self._tenure.copy_again()
            yield numbers.stop, list({name: None for page in pages for name in page.names})

    async def catch_up(self, suspects: Collection[Name] = (), *, gently: bool = True) -> set[Name]:
        """Copies the keys of all new pages. Returns the suspects that no journal lists."""
        # By key alone: a journal has the app's partitionKey, even where the store lists none.
        tenure, unlisted = self._tenure, {key for key, _ in suspects}
        await self.read_heads()
        read_at = monotonic()
        if self.has_loss:
            tenure.copy_again()
        for writer, head in self.heads.items():
            unlisted.difference_update(key for key, _ in head.names)
            async for next_page, names in self.pages(writer):
                unlisted.difference_update(key for key, _ in names)
                await self._copy(names, gently_until=read_at + _GENTLE_SECONDS if gently else 0)
                await self._advance(writer, next_page)
            if head.losses != tenure.move.writers[writer].losses:
                await self._advance(writer, head.pages)
        await self._part_with_the_silent(read_at)
        return {name for name in suspects if name[0] in unlisted}

    async def mark_absent(self, silent: Collection[str]) -> None:
        def mark(move: Move) -> Move:
            marked = {id: replace(each, absent=True) for id, each in move.writers.items() if id in silent}
            return replace(move, writers=move.writers | marked)

        try:
            await self._tenure.save(mark, strong=True)
        finally:
            self._tenure.outlast_leases(WRITERS_SHARE)

    async def _copy(self, names: list[Name], gently_until: float) -> None:
        while names:
            size = self._pace.batch_keys if monotonic() < gently_until else len(names)
            await self._tenure.copier.copy(names[:size])
            names = names[size:]

    async def _advance(self, writer: str, next_page: int) -> None:
        def advance(move: Move) -> Move:
            followed = replace(move.writers[writer], pages=next_page, losses=self.heads[writer].losses)
            return replace(move, writers=move.writers | {writer: followed})

        copied = range(self._tenure.move.writers[writer].pages, next_page)
        await self._tenure.save(advance)
        await asyncio.gather(*(page_key(self._store, writer, number).delete() for number in copied))

    async def _part_with_the_silent(self, read_at: float) -> None:
        self._heard = {id: self._hear(id, read_at) for id in self.heads}
        silence = {id: read_at - heard.at for id, heard in self._heard.items()}
        if silent := [id for id in self.present if silence[id] > self._heard[id].patience]:
            await self.mark_absent(silent)
        gone = sorted(self.heads.keys() - self.present.keys(), key=silence.__getitem__)
        for rank, writer in enumerate(gone):
            head = self.heads[writer]
            # A key that a closed head still has is that of a write which may yet land.
            if rank >= _MOST_ABSENT or not head.version or (head.closed and not head.names):
                await self._forget(writer)
        if lost := [id for id, head in self.present.items() if not head.version]:
            await self.mark_absent(lost)

    def _hear(self, writer: str, read_at: float) -> _Heard:
        version = self.heads[writer].version
        if not (heard := self._heard.get(writer)):
            return _Heard(version, read_at, (1 - WRITERS_SHARE) * LEASE_SECONDS)
        return heard if heard.version == version else _Heard(version, read_at, LEASE_SECONDS)

    async def _forget(self, writer: str) -> None:
        def forget(move: Move) -> Move:
            if not (head.closed or move.writers[writer].absent):
                return move  # it has joined again
            return replace(move, writers={id: each for id, each in move.writers.items() if id != writer})

        head, followed = self.heads[writer], self._tenure.move.writers[writer]
        await self._tenure.copier.copy(head.names)
        if not head.closed and await head_key(self._store, writer).read() != head:
            return
        await self._tenure.save(forget)
        if writer not in self._tenure.move.writers:
            del self.heads[writer]
            await erase(self._store, writer, followed)
