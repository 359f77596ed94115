"""Spanner, over one multiplexed session. A conditional write reads its rows under lock and then commits."""

import asyncio
import base64
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

import grpc
from google.cloud.spanner_admin_database_v1 import UpdateDatabaseDdlRequest
from google.cloud.spanner_admin_database_v1.services.database_admin.transports import (
    DatabaseAdminGrpcAsyncIOTransport,
)
from google.cloud.spanner_v1 import types
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcAsyncIOTransport
from google.protobuf.json_format import ParseDict

from statecar.errors import Misconfigured, Unavailable
from statecar.stores._shared import gcp
from statecar.stores._shared.contention import Contended, outlasting_contention
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import check_condition, expiry, new_etag, prefix_end
from statecar.stores.drivers.spanner import SpannerSettings

_COLUMNS = ("key", "expires_at", "etag", "value")
_TABLE = """CREATE TABLE IF NOT EXISTS `{}` (
  `key` STRING(MAX) NOT NULL, value BYTES(MAX) NOT NULL, etag STRING(36) NOT NULL, expires_at TIMESTAMP
) PRIMARY KEY (`key`), ROW DELETION POLICY (OLDER_THAN(expires_at, INTERVAL 0 DAY))"""
_SESSION_SECONDS = 7 * 86400  # Spanner ends a multiplexed session after 28 days


class _Transaction:
    """What a read inside a transaction learns, and its commit needs."""

    def __init__(self) -> None:
        self.id = b""
        self.token: Any = None


class SpannerDriver(Driver[SpannerSettings]):
    def __init__(self, settings: SpannerSettings) -> None:
        super().__init__(settings)
        self._stack = AsyncExitStack()
        self._database = (
            f"projects/{settings.project}/instances/{settings.instance}/databases/{settings.database}"
        )
        self._headers = (("google-cloud-resource-prefix", self._database),)
        self._to_leader = (*self._headers, ("x-goog-spanner-route-to-leader", "true"))
        self._session_name = ""
        self._session_ends = 0.0
        self._session_lock = asyncio.Lock()
        self._emulator = gcp.emulator(settings, "SPANNER_EMULATOR_HOST")
        # In the emulator, a session's new transaction ends its last one, even if it is multiplexed.
        self._turn = asyncio.Lock() if self._emulator else nullcontext()

    async def open(self) -> None:
        channel = await gcp.channel(self.settings, "spanner.googleapis.com", self._emulator)
        self._stack.push_async_callback(channel.close)
        self._service: Any = SpannerGrpcAsyncIOTransport(channel=channel)
        try:
            await self.ping()
        except Misconfigured as error:
            if "Table not found" not in str(error):
                raise
            await self._create_table(DatabaseAdminGrpcAsyncIOTransport(channel=channel))

    async def close(self) -> None:
        await self._stack.aclose()

    async def ping(self) -> None:
        await self.get("||ping", Read())

    async def get(self, key: str, read: Read) -> Record | None:
        return (await self.get_many([key], read))[0]

    async def get_many(self, keys: Sequence[str], read: Read) -> list[Record | None]:
        async def attempt() -> list[list[str]]:
            return await self._read(await self._session(), {"keys": [[key] for key in set(keys)]}, _COLUMNS)

        records = {
            key: Record(base64.b64decode(value), etag, _seconds(expires_at))
            for key, expires_at, etag, value in await outlasting_contention(attempt)
            if _lives(expires_at)
        }
        return [records.get(key) for key in keys]

    async def save(self, write: Write, value: bytes) -> str:
        etag = new_etag()
        async with self._turn:
            await outlasting_contention(lambda: self._write([write], [etag]))
        return etag

    async def delete(self, write: Write) -> None:
        await self.transact([write])

    async def transact(self, writes: Sequence[Write]) -> None:
        async with self._turn:
            await outlasting_contention(lambda: self._write(writes, [new_etag() for _ in writes]))

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        start = {"start_open": [cursor]} if cursor and cursor >= prefix else {"start_closed": [prefix]}
        end = {"end_open": [following]} if (following := prefix_end(prefix)) else {"end_closed": []}
        rows = await self._read(await self._session(), {"ranges": [start | end]}, _COLUMNS[:2], limit=limit)
        keys = [key for key, expires_at in rows if _lives(expires_at)]
        return KeyPage(keys, rows[-1][0] if len(rows) == limit else None)

    async def _create_table(self, admin: Any) -> None:
        request = UpdateDatabaseDdlRequest(
            database=self._database, statements=[_TABLE.format(self.settings.table)]
        )

        async def attempt() -> None:
            with gcp.translated(f"Spanner has no table {self.settings.table}, and creating it failed"):
                await admin.update_database_ddl(request, metadata=self._headers)

        await outlasting_contention(attempt)
        while True:  # the change runs in the background; the service bounds this wait
            with suppress(Misconfigured):
                return await self.ping()
            await asyncio.sleep(0.5)

    async def _session(self) -> str:
        async with self._session_lock:
            if time.monotonic() >= self._session_ends:
                request = types.CreateSessionRequest(database=self._database, session={"multiplexed": True})
                with gcp.translated("Spanner"):
                    self._session_name = (
                        await self._service.create_session(request, metadata=self._to_leader)
                    ).name
                self._session_ends = time.monotonic() + _SESSION_SECONDS
            return self._session_name

    @contextmanager
    def _translated(self, *, commits: bool = False) -> Iterator[None]:
        with gcp.translated("Spanner", commits=commits):
            try:
                yield
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND and "Session not found" in (
                    error.details() or ""
                ):
                    self._session_ends = 0
                    raise Contended("Spanner ended the session") from None
                raise

    async def _read(
        self,
        session: str,
        key_set: dict[str, Any],
        columns: Sequence[str],
        within: _Transaction | None = None,
        limit: int = 0,
    ) -> list[list[str]]:
        """Rows of text, as Spanner sends every type that the table has; null is empty. Always strong."""
        request = types.ReadRequest(session=session, table=self.settings.table, columns=columns, limit=limit)
        ParseDict(key_set, types.ReadRequest.pb(request).key_set)
        if within:
            request.transaction = types.TransactionSelector(begin={"read_write": {}})
            types.ReadRequest.pb(request).lock_hint = "LOCK_HINT_EXCLUSIVE"
        cells: list[list[str]] = []
        continued = False
        with self._translated():
            async for message in self._service.streaming_read(
                request, metadata=self._to_leader if within else self._headers
            ):
                part = types.PartialResultSet.pb(message)
                for position, value in enumerate(part.values):
                    if not (continued and position == 0):
                        cells.append([])
                    cells[-1].append(value.string_value)
                continued = part.chunked_value if part.values else continued
                if within:
                    within.id = within.id or part.metadata.transaction.id
                    if part.HasField("precommit_token") and (
                        not within.token or part.precommit_token.seq_num >= within.token.seq_num
                    ):
                        within.token = part.precommit_token
        texts, width = ["".join(chunks) for chunks in cells], len(columns)
        return [texts[start : start + width] for start in range(0, len(texts), width)]

    async def _write(self, writes: Sequence[Write], etags: Sequence[str]) -> None:
        session = await self._session()
        request = types.CommitRequest(session=session)
        for write, etag in zip(writes, etags, strict=True):
            if not write.check_only:
                ParseDict(self._mutation(write, etag), types.CommitRequest.pb(request).mutations.add())
        if checked := [write for write in writes if write.etag is not None or write.create_only]:
            transaction = await self._lock_and_check(session, checked)
            request.transaction_id, request.precommit_token = transaction.id, transaction.token
        else:
            request.single_use_transaction = types.TransactionOptions(read_write={})
        for _ in range(2):
            with self._translated(commits=True):
                reply = await self._service.commit(request, metadata=self._to_leader)
            if "precommit_token" not in reply:
                return
            request.precommit_token = reply.precommit_token  # Spanner has not committed, and asks again
        raise Unavailable("Spanner kept putting off the commit")

    async def _lock_and_check(self, session: str, writes: Sequence[Write]) -> _Transaction:
        transaction = _Transaction()
        try:
            rows = await self._read(
                session, {"keys": [[write.key] for write in writes]}, _COLUMNS[:3], transaction
            )
            etags = {key: etag for key, expires_at, etag in rows if _lives(expires_at)}
            for write in writes:
                check_condition(write, write.key in etags, etags.get(write.key))
        except BaseException:
            if transaction.id:  # or its locks would stay for ten seconds
                with suppress(grpc.aio.AioRpcError):
                    rollback = types.RollbackRequest(session=session, transaction_id=transaction.id)
                    await self._service.rollback(rollback, metadata=self._to_leader, timeout=2)
            raise
        return transaction

    def _mutation(self, write: Write, etag: str) -> dict[str, Any]:
        table = self.settings.table
        if write.value is None:
            return {"delete": {"table": table, "key_set": {"keys": [[write.key]]}}}
        seconds = expiry(write)
        expires_at = seconds and datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        row = [write.key, expires_at, etag, base64.b64encode(write.value).decode()]
        return {"insert_or_update": {"table": table, "columns": list(_COLUMNS), "values": [row]}}


def _seconds(timestamp: str) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def _lives(expires_at: str) -> bool:
    """The row deletion policy may take days to remove an expired row."""
    return (seconds := _seconds(expires_at)) is None or seconds > time.time()
