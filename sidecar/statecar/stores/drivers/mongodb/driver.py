import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from pymongo import AsyncMongoClient, ReadPreference, WriteConcern, errors
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.read_concern import ReadConcern

from statecar.errors import (
    Misconfigured,
    NotSupported,
    OutcomeUnknown,
    StateError,
    StoreFailure,
    TransactionsNotSupported,
    Unavailable,
)
from statecar.shared_call import start_task
from statecar.stores._shared.bounded_reads import COALESCED_BYTES, read_within
from statecar.stores._shared.coalesce import BatchRefused, Coalescer
from statecar.stores._shared.contention import Contended, outlasting_contention
from statecar.stores.base import Candidates, Driver, KeyPage, Read, Record, Write
from statecar.stores.common import ordered_page
from statecar.stores.drivers.mongodb import document, indexes, statements, url
from statecar.stores.drivers.mongodb.failures import translated
from statecar.stores.drivers.mongodb.selecting import Selector
from statecar.stores.drivers.mongodb.settings import MongoSettings
from statecar.stores.drivers.mongodb.writing import Writer
from statecar.stores.query import Index, IndexStep, KeyRange, Selection, Totals

T = TypeVar("T")

_BOTH = (False, True)
_KEYS_IN_A_COMMAND = 1000
_SILENCE_SECONDS = 6.0
_TOO_FEW_MEMBERS = (2, 79, 100)
_UNAUTHORIZED, _NO_CHANGE_STREAMS = 13, (115, 303, 40324, 40573)


class MongoDriver(Driver[MongoSettings]):
    bounds_reads = True

    def __init__(self, settings: MongoSettings) -> None:
        super().__init__(settings)
        self.call_timeout = settings.timeout
        # Early enough for the server's own account of a shortfall to reach the caller.
        self._patience_ms = max(int(settings.timeout * 800), 1)
        self._client: AsyncMongoClient[dict[str, Any]] | None = None
        self._reads = {strong: self._read_batches(strong) for strong in _BOTH}

    async def open(self) -> None:
        settings = self.settings
        client = self._client = await asyncio.to_thread(self._new_client)
        with translated():
            collection = self._collection = client[settings.database].get_collection(
                settings.collection, document.CODEC, read_concern=ReadConcern(settings.read_concern)
            )
            await self.ping()
            existing = await collection.index_information()
            # Sent only where it is needed, as some compatible services refuse any collation.
            has_collation = "collation" in existing.get("_id_", {})
            self._by_code_point: dict[str, Any] = {"collation": {"locale": "simple"}} if has_collation else {}
            if not any(index["key"][0][0] == "_ttl" for index in existing.values()):
                await collection.create_index("_ttl", expireAfterSeconds=0)
            if settings.write_concern not in (1, "majority"):
                await self._try_write_concern()
        patience = {"j": True, "wtimeout": self._patience_ms}
        self._concerns: dict[bool, dict[str, Any]] = {
            False: {"w": settings.write_concern, **patience},
            True: {"w": "majority", **patience},
        }
        self._writers = {strong: Writer(collection, concern=self._concerns[strong]) for strong in _BOTH}
        self._writes: dict[tuple[bool, ...], Coalescer[Write, str]] = {
            kind: Coalescer(self._writers[kind[0]].write_batch) for kind in product(_BOTH, repeat=3)
        }

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def ping(self) -> None:
        with translated():
            hello = await self._collection.database.command("hello")
            await self._collection.find_one("||ping")
        is_sharded = hello.get("msg") == "isdbgrid"
        self._is_replicated = is_sharded or "setName" in hello
        # A member with no possible successor is never stale, and proving it would wait for its journal.
        has_successor = is_sharded or len(hello.get("hosts", ())) > 1
        self._strong_collection = self._collection.with_options(
            read_preference=ReadPreference.PRIMARY,
            read_concern=ReadConcern("linearizable" if has_successor else "local"),
        )

    async def get(self, key: str, read: Read) -> Record | None:
        return await self._reads[read.strong].submit(key)

    async def get_many(self, keys: Sequence[str], read: Read) -> Sequence[Record | StateError | None]:
        collection = self._strong_collection if read.strong else self._collection
        return await read_within(keys, read.max_bytes, partial(self._find, collection))

    async def get_shared(self, key: str) -> Record | None:
        """A linearizable read would need a majority, which a write does not."""
        primary = self._strong_collection.with_options(read_concern=ReadConcern("local"))
        if isinstance(found := (await read_within([key], None, partial(self._find, primary)))[0], StateError):
            raise found
        return found

    async def save(self, write: Write, value: bytes) -> str:
        if write.etag is None:
            batches = self._writes[write.strong, write.create_only, write.value is None]
            try:
                return await batches.submit(write, write.key, len(write.key) + len(value))
            except BatchRefused:
                pass
        return await self._writers[write.strong].write_one(write)

    async def delete(self, write: Write) -> None:
        await self.save(write, b"")

    async def transact(self, writes: Sequence[Write]) -> None:
        if not self._is_replicated:
            raise TransactionsNotSupported(
                "MongoDB has transactions only on a replica set or sharded cluster"
            )
        await outlasting_contention(lambda: _within(None, self._transact(writes)))

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        return await self._list(statements.starting_with(prefix, cursor), 1, limit, strong)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        bounds = {"$gte": keys.start} | ({} if keys.end is None else {"$lt": keys.end})
        return await self._list(bounds, -1 if keys.reverse else 1, limit, strong)

    async def select(self, selection: Selection, cursor: str | None) -> Candidates:
        return await self._selector(selection).page(cursor, self.get_many)

    async def totals(self, selection: Selection, path: str) -> Totals | None:
        return await self._selector(selection).totals(path)

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        await indexes.build(self._collection, index, self._by_code_point)
        return IndexStep(None)

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        await indexes.drop(self._collection, index)
        return IndexStep(None)

    async def changes(self, prefix: str, notify: Callable[[str | None], None]) -> None:
        if not self._is_replicated or self._collection.read_preference != ReadPreference.PRIMARY:
            raise NotSupported("changes are followed only where reads go to a replica set's primary")
        ours = [{"documentKey._id": statements.starting_with(prefix)}, {"documentKey": {"$exists": False}}]
        stages: list[dict[str, Any]] = [{"$match": {"$or": ours}}, {"$project": {"documentKey": 1}}]
        collection = self._collection.with_options(read_concern=ReadConcern())
        with translated(), contextlib.suppress(TimeoutError):
            try:
                stream = await _within(_SILENCE_SECONDS, collection.watch(stages))
            except errors.OperationFailure as error:
                if error.code in (_UNAUTHORIZED, *_NO_CHANGE_STREAMS):
                    raise NotSupported("this server or user cannot open a change stream") from None
                raise
            try:
                notify(None)
                while stream.alive:
                    if event := await _within(_SILENCE_SECONDS, stream.try_next()):
                        notify(event.get("documentKey", {}).get("_id"))
            finally:
                with contextlib.suppress(TimeoutError):
                    await _within(1, stream.close())
        raise Unavailable("MongoDB's change stream has ended or gone silent")

    async def _list(self, bounds: dict[str, str], direction: int, limit: int, strong: bool) -> KeyPage:
        wanted = {"_id": bounds, "$expr": statements.LIVE}
        collection = self._strong_collection if strong else self._collection
        with translated():
            found = collection.find(
                wanted, {"_id": 1}, sort=[("_id", direction)], limit=limit, hint="_id_", **self._by_code_point
            )
            found.max_time_ms(self._patience_ms)
            return ordered_page([stored["_id"] for stored in await found.to_list()], limit)

    def _selector(self, selection: Selection) -> Selector:
        collection = self._strong_collection if selection.strong else self._collection
        return Selector(collection, selection, {"maxTimeMS": self._patience_ms, **self._by_code_point})

    async def _find(
        self, collection: AsyncCollection[dict[str, Any]], keys: Sequence[str], max_value_bytes: int | None
    ) -> dict[str, Record | StateError | int]:
        found: dict[str, Record | StateError | int] = {}
        projection = document.size_if_over(max_value_bytes) if max_value_bytes else None
        with translated():
            for start in range(0, len(keys), _KEYS_IN_A_COMMAND):
                wanted = {"_id": {"$in": keys[start : start + _KEYS_IN_A_COMMAND]}, "$expr": statements.LIVE}
                # Without a limit, reads that wait for a majority outlive their callers on the server.
                cursor = collection.find(
                    wanted, projection, batch_size=_KEYS_IN_A_COMMAND + 1, max_time_ms=self._patience_ms
                )
                for stored in await cursor.to_list():
                    found[stored["_id"]] = (projection and stored.get(document.SIZE)) or document.decode(
                        stored
                    )
        return found

    async def _try_write_concern(self) -> None:
        """The server would apply each write, and only then say that it has too few members."""
        nothing = statements.delete(Write("||ping", None))
        concern = {"w": self.settings.write_concern, "wtimeout": 1}
        command = {"delete": self._collection.name, "deletes": [nothing], "writeConcern": concern}
        reply = await self._collection.database.command(command, allowable_errors=_TOO_FEW_MEMBERS)
        if reply.get("writeConcernError", reply).get("code") in _TOO_FEW_MEMBERS:
            raise Misconfigured("MongoDB has too few members for writeConcern: set it to majority")

    def _read_batches(self, strong: bool) -> Coalescer[str, Record | None]:
        return Coalescer(lambda keys: self.get_many(keys, Read(strong, max_bytes=COALESCED_BYTES)))

    async def _transact(self, writes: Sequence[Write]) -> None:
        async with self._collection.database.client.start_session() as session:
            # A "snapshot" can be older than an ETag that was just read, which would be a false conflict.
            await session.start_transaction(
                ReadConcern("local"), WriteConcern(**self._concerns[True]), ReadPreference.PRIMARY
            )
            try:
                await Writer(self._collection, session=session).write_all(writes)
            except OutcomeUnknown as error:
                raise StoreFailure(str(error)) from None  # nothing is applied without a commit
            # The client repeats a commit whose reply was lost, and the server gives the first one's result.
            try:
                with translated(OutcomeUnknown):
                    await session.commit_transaction()
            except (Unavailable, Misconfigured) as error:
                # These may have come from the repeat. Only the server's word proves a rollback.
                raise error if isinstance(error, Contended) else OutcomeUnknown(str(error)) from None

    def _new_client(self) -> AsyncMongoClient[dict[str, Any]]:
        """Reads certificate files, so it runs off the event loop."""
        uri = self.settings.uri
        defaults: dict[str, Any] = {
            "appName": "statecar",
            "serverSelectionTimeoutMS": min(self.settings.timeout * 500, 2500),
            "connectTimeoutMS": self.settings.timeout * 1000,
            "socketTimeoutMS": (self.settings.timeout + _SILENCE_SECONDS) * 1000,
        }
        unset = {name: value for name, value in defaults.items() if f"{name.lower()}=" not in uri.lower()}
        options = url.parse(uri).options
        try:
            for name in url.TLS_FILES:  # the client only warns of a missing one
                if name.lower() in options:
                    Path(options[name.lower()]).read_bytes()
            return AsyncMongoClient(uri, retryWrites=False, retryReads=False, **unset)
        except (errors.PyMongoError, ValueError, OSError) as error:
            raise Misconfigured(f"check MongoDB's address, options and files: {error}") from None


async def _within(seconds: float | None, call: Coroutine[Any, Any, T]) -> T:
    """A cancelled cursor or transaction tells the server, which may be silent; the caller does not wait."""
    task = start_task(call)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise TimeoutError
        return task.result()
    finally:
        task.cancel()
