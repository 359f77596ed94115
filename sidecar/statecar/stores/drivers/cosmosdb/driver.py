"""Azure Cosmos DB, in Dapr's layout: a document for each key, in the partition that the request names."""

import math
import re
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, Self

from azure.core import MatchConditions
from azure.cosmos.aio import CosmosClient
from azure.cosmos.exceptions import CosmosBatchOperationError, CosmosHttpResponseError

from statecar.errors import (
    BadRequest,
    Conflict,
    Misconfigured,
    NotSupported,
    StoreFailure,
    Throttled,
    TooLarge,
    TooManyOperations,
    Unavailable,
)
from statecar.stores._shared import azure
from statecar.stores._shared.contention import Contended, outlasting_contention
from statecar.stores._shared.escaped_names import Names
from statecar.stores._shared.throttling import asked_wait
from statecar.stores.base import Candidates, Driver, KeyPage, Read, Record, Shard, Write
from statecar.stores.common import ordered_page
from statecar.stores.drivers.cosmosdb import (
    MAX_KEY_BYTES,
    MAX_OPERATIONS,
    MAX_VALUE_BYTES,
    CosmosSettings,
    documents,
)
from statecar.stores.drivers.cosmosdb.selecting import Selector
from statecar.stores.query import Selection

_NAMES = Names(r"[\x00-\x1f/\\#]| \Z|^\.\.?\Z", MAX_KEY_BYTES)
_MOST_BINARY = MAX_VALUE_BYTES * 3 // 4
_PROPERTIES_SECONDS = 300
"""How often the container is read. All of an account's clients share a small budget for such reads."""
_NO_CONTAINER = "the container does not exist: create it, or check database and collection"
_LISTING = (
    "SELECT TOP {} c.id, c.partitionKey FROM c "
    "WHERE STARTSWITH(c.id, @prefix) AND c.id > @after ORDER BY c.id"
)

Operation = tuple[str, tuple[Any, ...], dict[str, Any]]


class _CheckFailed(Exception):
    """The operation at `index` found its document absent, present or changed, and nothing was applied."""

    def __init__(self, index: int) -> None:
        self.index = index


class CosmosDriver(Driver[CosmosSettings]):
    def __init__(self, settings: CosmosSettings) -> None:
        super().__init__(settings)
        self._stack = AsyncExitStack()
        self._default_ttl: int | None = None
        """The container's: None while expiry is off, and -1 when it is on with no default."""
        self._properties_due = 0.0
        self._session: Any = None
        """The client's session tokens, on an account whose level is Session."""

    def inherit(self, previous: Self) -> None:
        self._session = previous._session

    async def open(self) -> None:
        settings = self.settings
        client = CosmosClient(
            settings.url,
            settings.master_key or await azure.entra_credential(settings, self._stack),
            transport=await azure.transport(self._stack),
            retry_total=0,
            enable_compact_utf8_item_writes=True,  # escapes would count against the size limit
            enable_endpoint_discovery=settings.url.startswith("https"),  # emulators name addresses they lack
        )
        self._stack.push_async_callback(client.close)
        with _translated():
            await client.__aenter__()
            account = await client.client_connection.GetDatabaseAccount()
        connection = self._connection = client.client_connection
        self._session = connection.session = connection.session and (self._session or connection.session)
        # A query cannot ask for more than the account's level, and cannot go in a batch.
        self.scans_strongly = (account.ConsistencyPolicy or {}).get("defaultConsistencyLevel") == "Strong"
        self._container = client.get_database_client(settings.database).get_container_client(
            settings.collection
        )
        await self._read_properties()
        await self.ping()

    async def close(self) -> None:
        await self._stack.aclose()

    async def ping(self) -> None:
        with suppress(_CheckFailed), _translated():
            await self._container.read_item("||ping", "||ping")
        if time.monotonic() >= self._properties_due:
            try:
                await self._read_properties()
            except Unavailable:  # the data is served, which is what counts
                self._properties_due = time.monotonic() + _PROPERTIES_SECONDS

    async def get(self, key: str, read: Read) -> Record | None:
        name, partition = _NAMES.of(key), _partition(key, read.metadata)
        try:
            with _translated():
                if read.strong:
                    # A read cannot ask for more than the account's level, but a batch runs where writes do.
                    (result,) = await self._execute([("read", (name,))], partition)
                    document = result["resourceBody"]
                else:
                    document = await self._container.read_item(name, partition)
        except _CheckFailed:
            return None
        return self._record(document)

    async def save(self, write: Write, value: bytes) -> str:
        if "?" in write.key:  # the service takes such an id, but the client lets it by only in a batch
            return str((await self._batch([write]))[0]["eTag"]).strip('"')
        document, condition = self._document(write, value), _condition(write)

        async def attempt() -> Mapping[str, Any]:
            with _translated(writes=True):
                if condition:  # an upsert would create an absent document whatever the ETag
                    return await self._container.replace_item(document["id"], document, **condition)
                return await (
                    self._container.create_item if write.create_only else self._container.upsert_item
                )(document)

        try:
            return str((await outlasting_contention(attempt))["_etag"]).strip('"')
        except _CheckFailed:
            raise _failed(write) from None

    async def delete(self, write: Write) -> None:
        async def attempt() -> None:
            with _translated(writes=True):
                await self._container.delete_item(
                    _NAMES.of(write.key), _partition(write.key, write.metadata), **_condition(write)
                )

        try:
            await outlasting_contention(attempt)
        except _CheckFailed:
            if write.etag is not None:
                raise Conflict(write.key) from None

    def shard_of(self, write: Write) -> Shard:
        return Shard(partition=_partition(write.key, write.metadata))

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._batch(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        if strong and not self.scans_strongly:
            raise NotSupported("a strong listing needs a Cosmos DB account whose consistency level is Strong")
        partitions: dict[str, str] = {}

        async def list_names(start: str, after: str | None) -> KeyPage:
            found = self._query(_LISTING.format(limit), {"@prefix": start, "@after": after or ""})
            rows = [row async for row in found]
            # Partitions can share an id. The key's own partition, which a plain get reads, counts then.
            for row in rows:
                key, partition = _NAMES.key(row["id"]), row.get("partitionKey")
                if key and isinstance(partition, str) and partitions.get(key) != key:
                    partitions[key] = partition
            page = ordered_page([row["id"] for row in rows], limit)
            return KeyPage(list(dict.fromkeys(page.keys)), page.cursor)

        page = await _NAMES.scan(prefix, cursor, list_names)
        page.partitions = {key: partitions[key] for key in page.keys if partitions.get(key, key) != key}
        return page

    async def select(self, selection: Selection, cursor: str | None) -> Candidates | None:
        if selection.strong and not self.scans_strongly:
            return None  # the scan refuses it
        return await Selector(selection, _NAMES, self._query, self._record).page(cursor)

    def check(self, write: Write) -> None:
        _NAMES.of(write.key)
        _partition(write.key, write.metadata)
        if write.ttl and self._default_ttl is None:
            self._properties_due = 0  # so that the next ping sees the remedy
            raise NotSupported("ttlInSeconds is refused until the container's Time to Live is turned on")
        value = write.value or b""
        if len(value) > _MOST_BINARY and documents.fields(value, write.is_json)["isBinary"]:
            raise TooLarge(
                f"Cosmos DB keeps this value in base64, where its size limit is {_MOST_BINARY} bytes"
            )

    async def _query(self, text: str, parameters: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        named: Any = [{"name": name, "value": value} for name, value in parameters.items()]
        with _translated():
            async for row in self._container.query_items(text, parameters=named):
                yield row

    async def _read_properties(self) -> None:
        try:
            with _translated():
                properties = await self._container.read()
        except _CheckFailed:
            raise Misconfigured(_NO_CONTAINER) from None
        if properties.get("partitionKey", {}).get("paths") != ["/partitionKey"]:
            raise Misconfigured("the container must be partitioned on /partitionKey")
        self._default_ttl, self._self_link = properties.get("defaultTtl"), properties["_self"]
        self._properties_due = time.monotonic() + _PROPERTIES_SECONDS

    async def _execute(self, operations: Sequence[Any], partition: str) -> Sequence[Mapping[str, Any]]:
        """The client keeps the session token of every reply but a batch's, so a later read could be stale."""
        results = await self._container.execute_item_batch(operations, partition)
        headers = results.get_response_headers()
        if self._session and "x-ms-session-token" in headers:
            headers["x-ms-alt-content-path"] = self._container.container_link
            self._session.update_session(self._connection, {"_self": self._self_link}, headers)
        return results

    def _record(self, document: Mapping[str, Any]) -> Record:
        ttl = self._default_ttl and (document.get("ttl") or self._default_ttl)
        expires_at = document["_ts"] + ttl if ttl and ttl > 0 else None
        return Record(documents.value_of(document), document["_etag"].strip('"'), expires_at)

    def _document(self, write: Write, value: bytes) -> dict[str, Any]:
        document = {"id": _NAMES.of(write.key), "partitionKey": _partition(write.key, write.metadata)}
        ttl = write.ttl or (write.kept_expiry and max(1, math.ceil(write.kept_expiry - time.time())))
        if not ttl and (self._default_ttl or 0) > 0:
            ttl = -1
        return document | documents.fields(value, write.is_json) | ({"ttl": ttl} if ttl else {})

    async def _batch(self, writes: Sequence[Write]) -> Sequence[Mapping[str, Any]]:
        partition, *others = {_partition(write.key, write.metadata) for write in writes}
        if others:
            raise NotSupported(
                "a Cosmos DB transaction stays in one partition: give it the metadata partitionKey"
            )
        steps = [(write, operation) for write in writes for operation in self._operations(write)]
        if len(steps) > MAX_OPERATIONS:
            raise TooManyOperations(f"the transaction needs over {MAX_OPERATIONS} of Cosmos DB's operations")

        async def attempt() -> Sequence[Mapping[str, Any]]:
            # The client takes the options out of each operation, so it gets copies.
            operations = [(verb, arguments, dict(options)) for _, (verb, arguments, options) in steps]
            with _translated(writes=True):
                return await self._execute(operations, partition)

        while steps:
            try:
                return await outlasting_contention(attempt)
            except _CheckFailed as failure:
                write, (verb, _, _) = steps[failure.index]
                if (
                    verb != "delete"
                    or write.etag
                    or any(v == "upsert" and w is write for w, (v, _, _) in steps)
                ):
                    raise _failed(write) from None
                # Deleting an absent document fails a batch, so it is made first, while there is room.
                if len(steps) < MAX_OPERATIONS:
                    steps.insert(failure.index, (write, ("upsert", (self._document(write, b""),), {})))
                else:
                    del steps[failure.index]
        return []

    def _operations(self, write: Write) -> list[Operation]:
        name = _NAMES.of(write.key)
        options = {"if_match_etag": _condition(write)["etag"]} if write.etag else {}
        document = self._document(write, write.value or b"")
        create: list[Operation] = [("create", (document,), {})] if write.create_only else []
        if write.value is None:
            return [*create, ("delete", (name,), options)]
        return create or [("replace", (name, document), options) if options else ("upsert", (document,), {})]


@contextmanager
def _translated(*, writes: bool = False) -> Iterator[None]:
    with azure.translated("Cosmos DB", writes=writes):
        try:
            yield
        except (CosmosHttpResponseError, CosmosBatchOperationError) as error:
            status, detail = error.status_code, getattr(error, "sub_status", None)
            if status == 404 and detail == 1003:
                raise Misconfigured(_NO_CONTAINER) from None
            if status == 403 and detail == 1014:
                raise StoreFailure("the partition has reached Cosmos DB's size limit") from None
            if status == 403 and "firewall" in str(error):
                raise Misconfigured("the Cosmos DB account's firewall blocks this pod's address") from None
            if status == 410 or (status == 404 and detail) or (status == 403 and detail in (3, 1008)):
                raise Unavailable(f"Cosmos DB is moving or catching up (status {status}.{detail})") from None
            if status in (404, 409, 412):
                raise _CheckFailed(getattr(error, "error_index", 0)) from None
            if status == 429:  # of one operation in a batch
                raise Throttled("Cosmos DB answered 429", _asked_wait(error)) from None
            if status == 449:
                raise Contended("Cosmos DB answered 449") from None
            raise


def _asked_wait(error: CosmosHttpResponseError | CosmosBatchOperationError) -> float:
    results = getattr(error, "operation_responses", None) or ()
    return float(
        max([asked_wait(error.headers), *(each.get("retryAfterMilliseconds", 0) / 1000 for each in results)])
    )


def _failed(write: Write) -> Exception:
    if write.etag or write.create_only:
        return Conflict(write.key)
    return BadRequest("Cosmos DB refused the document: check the container's unique keys")


def _partition(key: str, metadata: Mapping[str, str]) -> str:
    partition = metadata.get("partitionKey", key)
    if len(partition.encode()) > 2048:
        raise BadRequest("the metadata partitionKey is over Cosmos DB's limit of 2048 bytes")
    return partition


def _condition(write: Write) -> dict[str, Any]:
    if write.etag is None:
        return {}
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", write.etag):  # * would match any
        raise Conflict(write.key)
    return {"etag": f'"{write.etag}"', "match_condition": MatchConditions.IfNotModified}
