"""State in the sidecar's own memory. Nothing awaits between a check and its write, so each call is atomic."""

import asyncio
import time
from collections.abc import Sequence
from itertools import islice

from sortedcontainers import SortedDict, SortedList

from statecar.stores._shared.subscribers import Notify, Subscribers
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import check_condition, expiry, new_etag, ordered_page, prefix_end
from statecar.stores.drivers.memory import MemorySettings
from statecar.stores.query import KeyRange


class MemoryDriver(Driver[MemorySettings]):
    call_timeout = None
    bounds_reads = True  # a read copies nothing

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__(settings)
        self._records: SortedDict[str, Record] = SortedDict()
        self._expiries: SortedList[tuple[float, str]] = SortedList()
        self._subscribers = Subscribers()

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        self._records.clear()
        self._expiries.clear()

    async def ping(self) -> None:
        self._drop_expired()

    async def get(self, key: str, read: Read) -> Record | None:
        self._drop_expired()
        return self._records.get(key)

    async def get_many(self, keys: Sequence[str], read: Read) -> list[Record | None]:
        self._drop_expired()
        return [self._records.get(key) for key in keys]

    async def save(self, write: Write, value: bytes) -> str:
        return self._apply([write])

    async def delete(self, write: Write) -> None:
        self._apply([write])

    async def transact(self, writes: Sequence[Write]) -> None:
        self._apply(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        self._drop_expired()
        start = prefix if cursor is None else max(prefix, cursor + "\0")
        keys = self._records.irange(start, prefix_end(prefix), inclusive=(True, False))
        return ordered_page(list(islice(keys, limit)), limit)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        self._drop_expired()
        found = self._records.irange(keys.start, keys.end, inclusive=(True, False), reverse=keys.reverse)
        return ordered_page(list(islice(found, limit)), limit)

    async def changes(self, prefix: str, notify: Notify) -> None:
        with self._subscribers.subscribed(prefix, notify):
            notify(None)
            await asyncio.Event().wait()

    def _apply(self, writes: Sequence[Write]) -> str:
        self._drop_expired()
        for write in writes:
            current = self._records.get(write.key)
            check_condition(write, current is not None, current.etag if current else None)
        etag = ""
        for write in writes:
            if write.check_only:
                continue
            replaced = self._records.pop(write.key, None)
            if replaced and replaced.expires_at:
                self._expiries.remove((replaced.expires_at, write.key))
            if write.value is not None:
                etag, expires_at = new_etag(), expiry(write)
                self._records[write.key] = Record(write.value, etag, expires_at)
                if expires_at:
                    self._expiries.add((expires_at, write.key))
        self._subscribers.report(writes)
        return etag

    def _drop_expired(self) -> None:
        while self._expiries and self._expiries[0][0] <= time.time():
            del self._records[self._expiries.pop(0)[1]]
