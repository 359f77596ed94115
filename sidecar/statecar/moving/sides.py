"""Reads a move's source or target in batches, by the names that journals use."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import TypeVar

from statecar.errors import Misconfigured, StateError
from statecar.shared_call import start_task
from statecar.state.batches import BatchSize
from statecar.state.keys import ACTORS, OUTBOX, OWN, PLAIN, SEPARATOR, Space
from statecar.state.move_journal import Name
from statecar.state.move_record import Move
from statecar.state.reads import ReadOptions, Result
from statecar.state.store import Store
from statecar.text import quote

T = TypeVar("T")

_DECODED = ReadOptions(latest=True)
_AS_STORED = ReadOptions(latest=True, as_stored=True)
_MARKS = {OUTBOX: SEPARATOR, OWN: OWN.path}
"""What a name starts with, before its key."""

Page = tuple[list[Name], str | None]
"""Keys, and the cursor of the next page."""


class Blocked(Misconfigured):
    """The move cannot go on until someone acts. The message names the cause and the fix."""

    cause = "MoveBlocked"


class Side:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._batch = BatchSize()
        self._ahead: tuple[tuple[Space, str], asyncio.Task[Page]] | None = None

    async def page(self, space: Space, cursor: str | None, limit: int) -> Page:
        """Starts on the next page too, so that the database works while this one is handled."""
        ahead, self._ahead = self._ahead, None
        names, cursor = await (
            ahead[1] if ahead and ahead[0] == (space, cursor) else self._page(space, cursor, limit)
        )
        if cursor is not None:
            self._ahead = (space, cursor), start_task(self._page(space, cursor, limit))
        return names, cursor

    async def _page(self, space: Space, cursor: str | None, limit: int) -> Page:
        page = await self.store.run(lambda store: store.scan(space, "", cursor, limit, _DECODED))
        partitions, mark = page.partitions if space in (PLAIN, OWN) else {}, _MARKS.get(space, "")
        return [(mark + key, partitions.get(key, "")) for key in dict.fromkeys(page.keys)], page.cursor

    async def read_some(self, names: Sequence[Name], *, as_stored: bool = False) -> list[Result]:
        """The results for as many of the first names as fit in one batch."""
        space, partitions = space_of(names[0]), dict[str, str]()
        mark = _MARKS.get(space, "")
        for name in names[: self._batch.keys]:
            if space_of(name) is not space or (key := name[0].removeprefix(mark)) in partitions:
                break
            partitions[key] = self.store.partition(split(name)[0]) if space.actors else name[1]
        options = _AS_STORED if as_stored or space is OUTBOX else _DECODED
        return await self.store.run(
            lambda store: store.get_some(list(partitions), options, self._batch, space, partitions)
        )

    def read(
        self, names: Sequence[Name], *, as_stored: bool = False
    ) -> AsyncIterator[list[tuple[Name, Result]]]:
        return in_batches(names, partial(self.read_some, as_stored=as_stored))


async def in_batches(
    names: Sequence[Name], read_some: Callable[[Sequence[Name]], Coroutine[None, None, list[T]]]
) -> AsyncIterator[list[tuple[Name, T]]]:
    """`read_some` answers for the first names. It reads the next batch while the caller handles this one."""
    reading: Awaitable[list[T]] | None = read_some(names) if names else None
    while reading:
        results = await reading
        batch, names = list(zip(names, results, strict=False)), names[len(results) :]
        reading = start_task(read_some(names)) if names else None
        yield batch


def spaces_of(move: Move) -> tuple[Space, ...]:
    return (PLAIN, ACTORS) if move.copies_actors else (PLAIN,)


def claims_of(move: Move) -> dict[str, Space]:
    """As in `Arrival.claimed`."""
    return {move.actors_of if space.actors else "": space for space in spaces_of(move)}


def compared_spaces_of(move: Move) -> tuple[Space, ...]:
    """A snapshot has no locks or receipts."""
    return spaces_of(move) if move.snapshot else (*spaces_of(move), OWN)


def copied_spaces_of(move: Move) -> tuple[Space, ...]:
    """Outbox markers have no prefix and may be other apps', so they are neither compared nor pruned."""
    return (*compared_spaces_of(move), OUTBOX) if move.copies_outbox else compared_spaces_of(move)


def space_of(name: Name) -> Space:
    if SEPARATOR not in name[0]:
        return PLAIN
    if name[0].startswith(OWN.path):
        return OWN
    return OUTBOX if name[0].startswith(SEPARATOR) else ACTORS


def by_space(names: Iterable[Name]) -> list[Name]:
    """In an order that makes few batches."""
    return sorted(names, key=lambda name: (space_of(name).actors, space_of(name).path))


def split(name: Name) -> tuple[Space, str]:
    """Its space, which for actor state is that of the one actor, and its key there."""
    if (space := space_of(name)) is not ACTORS:
        return space, name[0].removeprefix(_MARKS.get(space, ""))
    actor_type, actor_id, key = name[0].split(SEPARATOR, 2)
    return Space(True, f"{actor_type}{SEPARATOR}{actor_id}{SEPARATOR}"), key


def describe(name: Name) -> str:
    return f"the {'actor ' if space_of(name).actors else ''}key {quote(name[0])}"


def cannot_move(name: Name, error: StateError) -> StateError:
    if error.is_transient:
        return error
    return Blocked(
        f"{describe(name)} cannot be moved: {error}; change or delete it, or choose another target"
    )
