"""Concurrent calls travel as the independent parts of one etcd transaction."""

import asyncio
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from aetcd import rpc

from statecar.errors import BadRequest, Conflict, CredentialsRefused, StateError
from statecar.stores._shared.coalesce import BatchRefused, Coalescer
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import ordered_page
from statecar.stores.drivers.etcd import envelope
from statecar.stores.drivers.etcd.cluster import Cluster
from statecar.stores.drivers.etcd.settings import EtcdSettings
from statecar.stores.query import KeyRange

_REVISION = re.compile(r"[1-9][0-9]{0,17}")
_NO_SUCH_REVISION = -1
_MOST_READS = 32
"""In one request, whose whole reply etcd builds in memory."""


class EtcdDriver(Driver[EtcdSettings]):
    def __init__(self, settings: EtcdSettings) -> None:
        super().__init__(settings)
        self._cluster = Cluster(settings)
        self._path = f"{settings.path}/".encode()
        # A nested transaction takes one more of the server's allowance.
        self._batch_size = min(max(settings.max_operations - 1, 1), 127)
        self._read_size = min(self._batch_size, _MOST_READS)
        self._reads: Coalescer[str, Record | None] = Coalescer(self._read_batch, self._read_size)
        self._writes: Coalescer[Write, str] = Coalescer(self._write_batch, self._batch_size)

    @abstractmethod
    def encode(self, write: Write, value: bytes) -> bytes: ...

    @abstractmethod
    async def decode(self, entries: list[Any]) -> Sequence[Record | StateError]: ...

    async def open(self) -> None:
        await self._cluster.member()

    async def close(self) -> None:
        await self._cluster.close()

    async def ping(self) -> None:
        await self._cluster.call(rpc.TxnRequest())

    async def get(self, key: str, read: Read) -> Record | None:
        try:
            return await self._reads.submit(key)
        except BatchRefused:
            (found,) = await self._read([key])
        if isinstance(found, StateError):
            raise found
        return found

    async def get_many(self, keys: Sequence[str], read: Read) -> Sequence[Record | StateError | None]:
        found: list[Record | StateError | None] = []
        for start in range(0, len(keys), self._read_size):
            found += await self._read(keys[start : start + self._read_size])
        return found

    async def save(self, write: Write, value: bytes) -> str:
        try:
            return await self._writes.submit(write, write.key, len(write.key) + len(value))
        except BatchRefused:
            return await self._commit([write])

    async def delete(self, write: Write) -> None:
        await self.save(write, b"")

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._commit(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        first = self._path + prefix.encode()
        try:
            # In hex, as a key that another program wrote need not be text.
            start = first if cursor is None else first + bytes.fromhex(cursor)
        except ValueError:
            raise BadRequest("the token is malformed") from None
        reply = await self._cluster.call(
            rpc.RangeRequest(key=start, range_end=_end_of(first), limit=limit, keys_only=True)
        )
        following = (reply.kvs[-1].key[len(first) :] + b"\0").hex() if reply.more else None
        return KeyPage([self._key_of(entry) for entry in reply.kvs], following)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        request = rpc.RangeRequest(
            key=self._path + keys.start.encode(),
            range_end=self._path + (b"\xff" if keys.end is None else keys.end.encode()),
            limit=limit,
            keys_only=True,
            sort_order="DESCEND" if keys.reverse else "NONE",
        )
        reply = await self._cluster.call(request)
        names = (entry.key[len(self._path) :] for entry in reply.kvs)
        # A name that another program wrote need not be text, and then has no place in the order.
        found = [key for name in names if (key := name.decode(errors="replace")).encode() == name]
        if reply.more and not found:
            longer = await self.scan_range(keys, 2 * limit, strong)
            return longer if len(longer.keys) <= limit else ordered_page(longer.keys[:limit], limit)
        return KeyPage(found, found[-1] if reply.more else None)

    async def changes(self, prefix: str, notify: Callable[[str | None], None]) -> None:
        def on_reply(reply: Any) -> None:
            if reply.created:
                notify(None)
            for event in reply.events:
                notify(self._key_of(event.kv))

        first = self._path + prefix.encode()
        await self._cluster.watch(rpc.WatchCreateRequest(key=first, range_end=_end_of(first)), on_reply)

    def _key_of(self, entry: Any) -> str:
        name: bytes = entry.key
        return name[len(self._path) :].decode(errors="replace")

    async def _read(self, keys: Sequence[str]) -> list[Record | StateError | None]:
        request = rpc.TxnRequest()
        found: dict[str, Record | StateError | None] = dict.fromkeys(keys)
        for key in found:
            request.success.add().request_range.key = self._path + key.encode()
        ranges = [part.response_range.kvs for part in (await self._cluster.call(request)).responses]
        records = iter(await self.decode([entries[0] for entries in ranges if entries]))
        for key, entries in zip(found, ranges, strict=True):
            found[key] = next(records) if entries else None
        return [found[key] for key in keys]

    async def _read_batch(self, keys: list[str]) -> Sequence[Record | Exception | None]:
        try:
            return await self._read(keys)
        except (BadRequest, CredentialsRefused):
            raise BatchRefused from None

    async def _write_batch(self, writes: list[Write]) -> Sequence[str | Exception]:
        request = rpc.TxnRequest()
        try:
            leases = await self._grant_leases(writes)
            for write in writes:
                if _has_check(write):
                    self._add(request.success.add().request_txn, write, leases)
                    # Never runs. It holds the write to the user's role, which 3.4 skips for nested parts.
                    request.failure.add().request_put.key = self._path + write.key.encode()
                else:
                    self._add(request, write, leases)
            reply = await self._cluster.call(request, writes=True)
        except (BadRequest, CredentialsRefused):
            raise BatchRefused from None
        etag = str(reply.header.revision)
        return [
            Conflict(write.key) if _has_check(write) and not part.response_txn.succeeded else etag
            for write, part in zip(writes, reply.responses, strict=True)
        ]

    async def _commit(self, writes: Sequence[Write]) -> str:
        request, leases = rpc.TxnRequest(), await self._grant_leases(writes)
        for write in writes:
            self._add(request, write, leases)
        for check in request.compare:
            request.failure.add(request_range=rpc.RangeRequest(key=check.key, keys_only=True))
        reply = await self._cluster.call(request, writes=True)
        if reply.succeeded:
            return str(reply.header.revision)
        found = (part.response_range.kvs for part in reply.responses)
        raise next(
            Conflict(self._key_of(check))
            for check, entries in zip(request.compare, found, strict=True)
            if check.mod_revision != (entries[0].mod_revision if entries else 0)
        )

    async def _grant_leases(self, writes: Sequence[Write]) -> dict[int | None, int]:
        """One for each TTL: nothing renews or revokes a lease, so keys can share it."""
        if not (ttls := {write.ttl for write in writes if write.ttl}):
            return {}
        leases = await asyncio.gather(*(self._cluster.call(rpc.LeaseGrantRequest(TTL=ttl)) for ttl in ttls))
        return {ttl: lease.ID for ttl, lease in zip(ttls, leases, strict=True)}

    def _add(self, transaction: Any, write: Write, leases: dict[int | None, int]) -> None:
        key = self._path + write.key.encode()
        if _has_check(write):
            transaction.compare.add(key=key, target=rpc.Compare.MOD, mod_revision=_wanted_revision(write))
        if write.check_only:
            return
        if write.value is None:
            transaction.success.add().request_delete_range.key = key
            return
        put = transaction.success.add().request_put
        put.key, put.value = key, self.encode(write, write.value)
        if write.ttl:
            put.lease = leases[write.ttl]
        elif write.kept_expiry is not None:
            put.ignore_lease = True


class EtcdV1Driver(EtcdDriver):
    def encode(self, write: Write, value: bytes) -> bytes:
        return value

    async def decode(self, entries: list[Any]) -> Sequence[Record | StateError]:
        leases = list({entry.lease for entry in entries} - {0})
        expiries = dict(zip(leases, await asyncio.gather(*map(self._expiry, leases)), strict=True))
        return [Record(entry.value, str(entry.mod_revision), expiries.get(entry.lease)) for entry in entries]

    async def _expiry(self, lease: int) -> float:
        # etcd rounds down to whole seconds, and gives -1 for a lease that has just ended.
        seconds: int = (await self._cluster.call(rpc.LeaseTimeToLiveRequest(ID=lease))).TTL
        return time.time() + seconds + 0.5


class EtcdV2Driver(EtcdDriver):
    def encode(self, write: Write, value: bytes) -> bytes:
        return envelope.wrap(write, value)

    async def decode(self, entries: list[Any]) -> Sequence[Record | StateError]:
        return [envelope.unwrap(entry.value, str(entry.mod_revision), entry.lease != 0) for entry in entries]


def _has_check(write: Write) -> bool:
    return write.create_only or write.etag is not None


def _wanted_revision(write: Write) -> int:
    if write.etag is None:
        return 0
    return int(write.etag) if _REVISION.fullmatch(write.etag) else _NO_SUCH_REVISION


def _end_of(prefix: bytes) -> bytes:
    """UTF-8 has no byte 0xFF, so the last byte can always grow."""
    return prefix[:-1] + bytes([prefix[-1] + 1])
