"""Hides the placeholders that a mover may leave in a target that it cannot fence.

No ETag stops a create that lands late. So such a mover creates only a placeholder, which counts as no key,
and then swaps the value in. The keys whose placeholders it has not accounted for are its *doubts*.
"""

import asyncio
import contextlib
import os
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from statecar.errors import Conflict, StateError, StoreFailure
from statecar.state.values import MARK
from statecar.stores.base import Candidates, Driver, KeyPage, Read, Record, Write
from statecar.stores.query import KeyRange, Selection

T = TypeVar("T")

Doubts = tuple[int, ...]
"""Short hashes of stored keys, so that they fit in a record however many there are."""

_HASHES = 8192
_PLACEHOLDER = MARK + b"placeholder\0"  # an app's own value that starts with the mark is stored wrapped
_LEAST_SECONDS, _MOST_SECONDS = 5, 300
_READS_AT_ONCE = 8


def doubts_about(stored_keys: Iterable[str], earlier: Iterable[int] = ()) -> Doubts:
    return tuple(sorted({*earlier, *map(_hash, stored_keys)}))


def placeholder_for(write: Write, *, can_expire: bool) -> Write:
    """It outlasts the swap, but hardly the value, which could otherwise be swapped in after it expired."""
    ttl = min(max(write.ttl or _MOST_SECONDS, _LEAST_SECONDS), _MOST_SECONDS) if can_expire else None
    value = _PLACEHOLDER + os.urandom(8)  # some stores derive the ETag from it
    return replace(write, value=value, is_json=False, ttl=ttl, etag=None, create_only=True, guard_only=True)


class WithoutPlaceholders:
    """Stands in for the driver of a store that has doubts. Only a key in doubt costs an extra read."""

    def __init__(self, driver: Driver[Any], reads_strongly: bool, is_filling: Callable[[], bool]) -> None:
        """While a move `is_filling` the place, listings show placeholders, so that its mover prunes them."""
        self.doubts: set[int] = set()
        self._driver, self._reads_strongly, self._is_filling = driver, reads_strongly, is_filling

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    async def get(self, key: str, read: Read) -> Record | None:
        found = await self._driver.get(key, read)
        return None if _is_placeholder(found) else found

    async def get_many(self, keys: Sequence[str], read: Read) -> Sequence[Record | StateError | None]:
        return [
            None if _is_placeholder(found) else found for found in await self._driver.get_many(keys, read)
        ]

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        return await self._real_keys(await self._driver.scan(prefix, cursor, limit, strong), strong)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        return await self._real_keys(await self._driver.scan_range(keys, limit, strong), strong)

    async def select(self, selection: Selection, cursor: str | None) -> Candidates | None:
        if page := await self._driver.select(selection, cursor):
            page.ordered = [row for row in page.ordered if not _is_placeholder(row[1])]
            page.loose = [row for row in page.loose if not _is_placeholder(row[1])]
        return page

    async def totals(self, selection: Selection, path: str) -> None:
        """The database would count them."""

    async def save(self, write: Write, value: bytes) -> str:
        return await self._over_placeholders([write], lambda writes: self._driver.save(writes[0], value))

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._over_placeholders(writes, self._driver.transact)

    async def in_doubt_at(self, write: Write) -> Record | None:
        """What lies at the write's key, be it a placeholder or a value, if that key is in doubt."""
        if _hash(write.key) not in self.doubts:
            return None
        return await self._driver.get(write.key, Read(self._reads_strongly, write.metadata))

    async def _over_placeholders(
        self, writes: Sequence[Write], send: Callable[[Sequence[Write]], Awaitable[T]]
    ) -> T:
        """A create-only write that meets a placeholder replaces it."""
        sent, was_unchanged = list(writes), False
        while True:
            try:
                return await send(sent)
            except Conflict:
                if not any(write.create_only and _hash(write.key) in self.doubts for write in writes):
                    raise
                again = [await self._over_any_placeholder(write) for write in writes]
                # Finding none once proves nothing, as it may just have expired or been deleted.
                if again == sent and was_unchanged:
                    raise
                sent, was_unchanged = again, again == sent

    async def _over_any_placeholder(self, write: Write) -> Write:
        found = await self.in_doubt_at(write) if write.create_only else None
        return (
            replace(write, etag=found.etag, create_only=False) if found and _is_placeholder(found) else write
        )

    async def _real_keys(self, page: KeyPage, strong: bool) -> KeyPage:
        async def look_at(key: str) -> None:
            metadata = {"partitionKey": page.partitions[key]} if key in page.partitions else {}
            with contextlib.suppress(StoreFailure):  # then it is a value, though unreadable
                if not await self.get(key, Read(strong, metadata)):
                    absent.add(key)

        absent: set[str] = set()
        doubtful = [] if self._is_filling() else [key for key in page.keys if _hash(key) in self.doubts]
        for start in range(0, len(doubtful), _READS_AT_ONCE):
            await asyncio.gather(*map(look_at, doubtful[start : start + _READS_AT_ONCE]))
        return replace(page, keys=[key for key in page.keys if key not in absent])


def _is_placeholder(found: Record | StateError | None) -> bool:
    return isinstance(found, Record) and found.value.startswith(_PLACEHOLDER)


def _hash(stored_key: str) -> int:
    return zlib.crc32(stored_key.encode(errors="surrogatepass")) % _HASHES
