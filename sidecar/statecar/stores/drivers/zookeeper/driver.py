"""ZooKeeper, with one znode for each key.

ZooKeeper can only check a znode's version, which starts again when the znode is recreated. So the ETag is the
id of the last write, compared here, and the commit checks that nothing has changed since: the version, and
that of a guard znode which every create of the key also updates.
"""

import asyncio
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.protocol.serialization import Transaction
from kazoo.protocol.states import ZnodeStat

from statecar.errors import TooLarge
from statecar.stores._shared.escaped_names import Names
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import check_condition, page_of_range, prefix_end
from statecar.stores.drivers.zookeeper import ZooKeeperSettings
from statecar.stores.drivers.zookeeper.session import Session, translate
from statecar.stores.query import KeyRange

Step = tuple[Any, ...]
"""The name of a method of kazoo's transaction, and its arguments."""

_NOT_A_ZNODE_NAME = r"[/\x00-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff]|\A\.\.?\Z"
_GUARD_COUNT = 64
_REQUEST_HEADER = 8
_RACED = (exceptions.NoNodeError, exceptions.NodeExistsError, exceptions.BadVersionError)
_NOT_RUN = (exceptions.RolledBackError, exceptions.RuntimeInconsistency)


class ZooKeeperDriver(Driver[ZooKeeperSettings]):
    def __init__(self, settings: ZooKeeperSettings) -> None:
        super().__init__(settings)
        self._session = Session(settings)
        self._guards = f"{settings.root}/||guards"
        reserved = "" if settings.root else r"|\Azookeeper\Z"
        self._names = Names(_NOT_A_ZNODE_NAME + reserved, settings.buffer_size)

    async def open(self) -> None:
        await self.ping()

    async def close(self) -> None:
        await self._session.close()

    async def ping(self) -> None:
        if not await self._session.call(
            lambda client: client.get_async(f"{self._guards}/{_GUARD_COUNT - 1}")
        ):
            await self._create_layout()

    async def get(self, key: str, read: Read) -> Record | None:
        if read.strong:
            await self._sync()
        found = await self._session.call(lambda client: client.get_async(self._path(key)))
        return Record(found[0] or b"", _etag(found[1])) if found else None

    async def save(self, write: Write, value: bytes) -> str:
        path = self._path(write.key)
        if write.etag is None and not write.create_only:
            stat = await self._session.call(lambda client: client.set_async(path, value), writes=True)
            if stat:
                return _etag(stat)
        return _etag((await self._apply([write]))[-1])

    async def delete(self, write: Write) -> None:
        if write.etag is None:
            await self._session.call(lambda client: client.delete_async(self._path(write.key)), writes=True)
        else:
            await self._apply([write])

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._apply(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        start = prefix if cursor is None else max(prefix, cursor + "\0")
        return await self.scan_range(KeyRange("", start, prefix_end(prefix)), limit, strong)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        """ZooKeeper has no pages, so each one is cut from the whole list."""
        root = self.settings.root
        await self._sync()
        names = await self._session.call(lambda client: client.get_children_async(root or "/")) or ()
        return await asyncio.to_thread(page_of_range, filter(None, map(self._names.key, names)), keys, limit)

    def _path(self, key: str) -> str:
        return f"{self.settings.root}/{self._names.of(key)}"

    def _guard(self, key: str) -> str:
        return f"{self._guards}/{zlib.crc32(key.encode()) % _GUARD_COUNT}"

    async def _sync(self) -> None:
        await self._session.call(lambda client: client.sync_async("/"))

    async def _stat(self, path: str) -> ZnodeStat | None:
        return await self._session.call(lambda client: client.exists_async(path))

    async def _apply(self, writes: Sequence[Write]) -> list[Any]:
        """A commit that met a race is known to have written nothing, so it is planned again."""
        while True:
            await self._sync()
            plans = await asyncio.gather(*map(self._plan, writes))
            # Checks go first, as a create in the same commit may update the same guard.
            steps = sorted((step for plan in plans for step in plan), key=lambda step: step[0] != "check")
            if (results := await self._commit(steps)) is not None:
                return results

    async def _plan(self, write: Write) -> list[Step]:
        path, guard = self._path(write.key), self._guard(write.key)
        guard_stat = await self._stat(guard)  # before the key, so that it notices any later create
        if guard_stat is None:
            await self._create_layout()
            return await self._plan(write)
        stat = await self._stat(path)
        check_condition(write, stat is not None, stat and _etag(stat))
        if stat is None and write.value is None:
            return [("create", path), ("delete", path)]  # the only way to check that it is still absent
        if stat is None:
            return [("set_data", guard, b""), ("create", path), ("set_data", path, write.value)]
        if write.check_only:
            return [("check", guard, guard_stat.version), ("check", path, stat.version)]
        change = ("delete", path) if write.value is None else ("set_data", path, write.value)
        if write.etag is None:
            return [change]
        return [("check", guard, guard_stat.version), (*change, stat.version)]

    async def _commit(self, steps: Sequence[Step]) -> list[Any] | None:
        results: list[Any] = await self._session.call(self._sender(steps), writes=True)
        for result in results:
            if isinstance(result, _RACED):
                return None
            if isinstance(result, Exception) and not isinstance(result, _NOT_RUN):
                raise translate(result, writes=True)
        return results

    def _sender(self, steps: Sequence[Step]) -> Callable[[KazooClient], Any]:
        def send(client: KazooClient) -> Any:
            transaction = client.transaction()
            for method, *arguments in steps:
                getattr(transaction, method)(*arguments)
            # The server answers a larger request by dropping the connection.
            most = self.settings.buffer_size
            if len(Transaction(transaction.operations).serialize()) + _REQUEST_HEADER >= most:
                raise TooLarge(f"the write is over ZooKeeper's request size limit of {most} bytes")
            return transaction.commit_async()

        return send

    async def _create_layout(self) -> None:
        parts = self._guards.split("/")
        for depth in range(2, len(parts) + 1):
            await self._ensure("/".join(parts[:depth]))
        await asyncio.gather(*(self._ensure(f"{self._guards}/{number}") for number in range(_GUARD_COUNT)))

    async def _ensure(self, path: str) -> None:
        if not await self._stat(path):
            await self._commit([("create", path)])


def _etag(stat: ZnodeStat) -> str:
    """The time tells apart the ids of an ensemble that was rebuilt."""
    return f"{stat.mzxid:x}-{stat.mtime:x}"
