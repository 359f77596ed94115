"""A store in another process, reached as daprd would reach it."""

import contextlib
import math
import string
import time
import urllib.parse
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Self

from google.protobuf.message import Message

from statecar.errors import Conflict, StateError, StoreFailure
from statecar.pluggable import messages_pb2 as messages
from statecar.stores.base import Driver, Read, Record, Write
from statecar.stores.common import new_etag
from statecar.stores.drivers.pluggable import PluggableSettings
from statecar.stores.drivers.pluggable.connection import Connection

_STALE = "statecar-stale-"
_PLAIN_IN_ETAGS = string.punctuation.replace('"', "").replace("%", "")


class PluggableDriver(Driver[PluggableSettings]):
    reads_is_json = False

    def __init__(self, settings: PluggableSettings) -> None:
        super().__init__(settings)
        self._store = Connection(settings)
        self._before_edit: Connection | None = None

    def inherit(self, previous: Self) -> None:
        self._before_edit = previous._store

    async def open(self) -> None:
        if self._before_edit:
            await self._before_edit.give_way_to(self._store)
        await self._store.connect()

    async def close(self) -> None:
        if self._before_edit:
            self._before_edit.resume_after(self._store)
        await self._store.close()

    def learned_capabilities(self) -> dict[str, Any]:
        return {
            "transactions": "TRANSACTIONAL" in self._store.features,
            "ttl": "TTL" in self._store.features,
            "max_operations": self._store.max_operations,
        }

    async def ping(self) -> None:
        await self._store.call("StateStore/Ping", messages.Empty(), messages.Empty)

    async def get(self, key: str, read: Read) -> Record | None:
        request = messages.GetRequest(key=key, metadata=read.metadata, consistency=_consistency(read.strong))
        reply = await self._store.call("StateStore/Get", request, messages.GetResponse)
        if not (reply.data or reply.etag.value):
            return None
        return Record(
            reply.data, _shown(reply.etag.value) or None, _expiry(reply.metadata.get("ttlExpireTime"))
        )

    async def save(self, write: Write, value: bytes) -> str:
        await self._send("StateStore/Set", _set_request(write, value), write.key)
        # Set returns no ETag. With another value, the key's ETag is another writer's.
        with contextlib.suppress(StateError):
            found = await self.get(write.key, Read(strong=True, metadata=write.metadata))
            if found and found.etag and found.value == value:
                return found.etag
        return _STALE + new_etag()

    async def delete(self, write: Write) -> None:
        await self._send("StateStore/Delete", messages.DeleteRequest(**_fields(write)), write.key)

    async def transact(self, writes: Sequence[Write]) -> None:
        request = messages.TransactionalStateRequest()
        for write in writes:
            # Only a save can demand that its key is absent.
            if write.value is not None or write.create_only:
                request.operations.add(set=_set_request(write, write.value or b"null"))
            if write.value is None:
                request.operations.add(delete=messages.DeleteRequest(**_fields(write)))
        if partition := writes[0].metadata.get("partitionKey"):
            request.metadata["partitionKey"] = partition
        await self._send("TransactionalStateStore/Transact", request)

    async def _send(self, method: str, request: Message, key: str = "") -> None:
        try:
            await self._store.call(method, request, messages.Empty, write=True)
        except Conflict:
            raise Conflict(key) from None


def _set_request(write: Write, value: bytes) -> messages.SetRequest:
    request = messages.SetRequest(value=value, **_fields(write))
    if write.create_only:
        request.options.concurrency = messages.CONCURRENCY_FIRST_WRITE
    if write.ttl:
        request.metadata["ttlInSeconds"] = str(write.ttl)
    elif write.kept_expiry:
        # Within the same whole second, so that many updates do not push it on.
        seconds = math.ceil(math.floor(write.kept_expiry) - time.time())
        request.metadata["ttlInSeconds"] = str(max(seconds, 1))
    return request


def _fields(write: Write) -> dict[str, Any]:
    """Those that a save and a delete share."""
    concurrency = messages.CONCURRENCY_FIRST_WRITE if write.etag else messages.CONCURRENCY_UNSPECIFIED
    return {
        "key": write.key,
        "etag": messages.Etag(value=_issued(write.etag, write.key)) if write.etag else None,
        "metadata": {name: text for name, text in write.metadata.items() if name.lower() != "ttlinseconds"},
        "options": messages.StateOptions(concurrency=concurrency, consistency=_consistency(write.strong)),
    }


def _consistency(strong: bool) -> messages.Consistency:
    return messages.CONSISTENCY_STRONG if strong else messages.CONSISTENCY_UNSPECIFIED


def _shown(etag: str) -> str:
    """A store's ETag may be any text, and ours must fit in a header."""
    return urllib.parse.quote(etag, safe=_PLAIN_IN_ETAGS)


def _issued(shown: str, key: str) -> str:
    etag = urllib.parse.unquote(shown)
    if _shown(etag) != shown or etag.startswith(_STALE) or etag == "*":  # many databases match * with any
        raise Conflict(key)
    return etag


def _expiry(written: str | None) -> float | None:
    try:
        return datetime.fromisoformat(written).timestamp() if written else None
    except ValueError:
        raise StoreFailure("the store's ttlExpireTime is not a time in RFC 3339") from None
