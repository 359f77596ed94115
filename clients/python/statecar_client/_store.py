"""Every call, written once. `Store` runs these same coroutines over a link that blocks."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypedDict, Unpack

import httpx

from statecar_client._errors import Conflict
from statecar_client._link import AsyncLink, Link, pauses, segment
from statecar_client._locks import Holder, Lock
from statecar_client._operations import Delete, Increment, Number, Operation, Save
from statecar_client._values import Entry, decode, entry_in, given, value_in_body
from statecar_client._watch import SILENCE_SECONDS, Event, watch


class Settings(TypedDict, total=False):
    """See `AsyncStore`."""

    consistency: Literal["strong", "eventual"] | None
    metadata: Mapping[str, str] | None
    endpoint: str | None
    token: str | None
    timeout: float
    retry_for: float


class Guards(TypedDict, total=False):
    """What any write takes."""

    lock: Lock | None
    idempotency_key: str | None


class AsyncStore:
    """One state store. Times are in seconds."""

    _link_type: type[Link] = AsyncLink

    def __init__(
        self,
        name: str,
        *,
        consistency: Literal["strong", "eventual"] | None = None,
        metadata: Mapping[str, str] | None = None,
        endpoint: str | None = None,
        token: str | None = None,
        timeout: float = 90,
        retry_for: float = 15,
    ) -> None:
        """`retry_for` applies to reads, and to writes with an idempotency key. No other write is resent."""
        self._link = self._link_type(endpoint, token, timeout, retry_for)
        self._name = segment(name)
        self._state, self._own = f"/v1.0/state/{self._name}", f"/statecar/v1/{self._name}"
        self._query = {f"metadata.{field}": value for field, value in (metadata or {}).items()}
        self._query |= given(consistency=consistency)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._link.close()

    async def get(self, key: str) -> Entry | None:
        reply = await self._read("GET", self._path_of(key))
        return None if reply.status_code == 204 else _entry(key, reply)

    async def save(
        self,
        key: str,
        value: Any,
        *,
        etag: str | None = None,
        if_absent: bool = False,
        ttl: int | None = None,
        **guards: Unpack[Guards],
    ) -> str | None:
        """Returns the new ETag."""
        item = Save(key, value, etag=etag, if_absent=if_absent, ttl=ttl).request()
        new: str | None = (await self._write("POST", self._state, [item], **guards)).headers.get("etag")
        return new

    async def delete(self, key: str, *, etag: str | None = None, **guards: Unpack[Guards]) -> None:
        await self._write("POST", f"{self._own}/delete", [Delete(key, etag=etag).request()], **guards)

    async def update(
        self,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: int | None = None,
        lock: Lock | None = None,
    ) -> Entry:
        """Saves `change(value)`, and starts again whenever another writer was first, up to the timeout."""
        give_up, waits = time.monotonic() + self._link.timeout, pauses()
        while True:
            old = await self.get(key)
            value = change(old.value if old else copy.deepcopy(default))
            if value is None:
                raise TypeError("the function must return the new value")
            etag = old.etag if old else None
            try:
                new = await self.save(key, value, etag=etag, if_absent=not etag, ttl=ttl, lock=lock)
                return Entry(key, value, new)
            except Conflict:
                if time.monotonic() >= give_up:
                    raise
            await self._link.sleep(next(waits))

    async def patch(
        self,
        key: str,
        patch: dict[str, Any] | list[dict[str, Any]],
        *,
        etag: str | None = None,
        **guards: Unpack[Guards],
    ) -> Entry:
        """A dict is a JSON Merge Patch, and a list a JSON Patch."""
        kind = b"json" if isinstance(patch, list) else b"merge"
        headers = {b"content-type": b"application/%s-patch+json" % kind}
        headers |= {b"if-match": etag.encode()} if etag else {}
        return _entry(key, await self._write("PATCH", self._path_of(key), patch, headers, **guards))

    async def increment(
        self,
        key: str,
        by: Number = 1,
        *,
        path: str | None = None,
        min: Number | None = None,
        max: Number | None = None,
        create_ttl: int | None = None,
        **guards: Unpack[Guards],
    ) -> Number:
        """Returns the new number."""
        body = Increment(key, by, path=path, min=min, max=max, create_ttl=create_ttl).request()
        reply = await self._write("POST", f"{self._own}/increment", body, **guards)
        number: Number = decode(reply.content)["value"]
        return number

    async def transact(self, operations: Iterable[Operation], **guards: Unpack[Guards]) -> list[Any]:
        """Applies all or none. Returns the new value of each `Increment` and `Patch`; None for the rest."""
        listed = [{"operation": each.name, "request": each.request()} for each in operations]
        reply = await self._write("POST", f"{self._state}/transaction", {"operations": listed}, **guards)
        if reply.status_code == 204:
            return [None] * len(listed)
        return [result.get("value") for result in decode(reply.content)["results"]]

    async def keys(
        self, prefix: str = "", *, start: str | None = None, end: str | None = None, reverse: bool = False
    ) -> AsyncGenerator[str]:
        async for page in self._listing(prefix, start, end, reverse, values=False):
            for key in page["keys"]:
                yield key

    async def entries(
        self, prefix: str = "", *, start: str | None = None, end: str | None = None, reverse: bool = False
    ) -> AsyncGenerator[Entry]:
        async for page in self._listing(prefix, start, end, reverse, values=True):
            for item in page.get("results", ()):
                if "data" in item or "error" in item:
                    yield entry_in(item)

    async def query(
        self,
        filter: Mapping[str, Any] | None = None,
        *,
        sort: Iterable[Mapping[str, str]] = (),
        prefix: str = "",
        page_size: int = 100,
    ) -> AsyncGenerator[Entry]:
        """`filter` and `sort` are as in Dapr's query. Pages are fetched as they are needed."""
        body, token = {"filter": dict(filter or {}), "sort": [dict(each) for each in sort]}, None
        while True:
            reply = await self._read(
                "POST",
                f"/v1.0-alpha1/state/{self._name}/query",
                body | {"page": given(limit=page_size, token=token)},
                prefix=prefix or None,
            )
            page = decode(reply.content or b"{}")
            for item in page.get("results", ()):
                yield entry_in(item)
            if not (token := page.get("token")):
                return

    def watch(self, prefix: str = "", *, key: str | None = None) -> AsyncGenerator[Event]:
        """The current state, and then its changes. After a reconnection, only what changed meanwhile."""
        query = self._query | {"prefix": prefix or None, "key": key, "synced": "true"}
        request = self._link.request("GET", f"{self._own}/watch", query, timeout=SILENCE_SECONDS)
        return watch(self._link, request)

    @contextlib.asynccontextmanager
    async def lock(
        self, resource: str, *, ttl: int = 30, wait: float = 30, on_lost: Callable[[], object] | None = None
    ) -> AsyncIterator[Lock]:
        """Holds the lock for the block, and renews it from a task. Raises `LockLost` if it did not last."""

        async def sleep(seconds: float) -> bool:
            await asyncio.sleep(seconds)
            return False

        holder = self._holder(resource, ttl, on_lost)
        await holder.take(wait)
        keeping = asyncio.create_task(holder.keep(sleep))
        try:
            yield holder.lock
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
            was_held = await holder.release()
        if not was_held:
            raise holder.loss()

    def _holder(self, resource: str, ttl: int, on_lost: Callable[[], object] | None) -> Holder:
        metadata = {name: value for name, value in self._query.items() if name != "consistency"}
        return Holder(self._link, self._name, metadata, resource, ttl, on_lost)

    def _path_of(self, key: str) -> str:
        if not key:
            raise ValueError("the key is empty")
        return f"{self._state}/{segment(key)}"

    async def _listing(
        self, prefix: str, start: str | None, end: str | None, reverse: bool, values: bool
    ) -> AsyncGenerator[Any]:
        query = {"prefix": prefix or None, "start": start, "end": end, "token": None}
        query |= {"reverse": "true" if reverse else None, "values": "true" if values else None}
        while True:
            page = decode((await self._read("GET", f"{self._own}/keys", None, **query)).content)
            yield page
            if not page.get("token"):
                return
            query["token"] = page["token"]

    async def _read(self, method: str, path: str, body: object = None, **query: str | None) -> httpx.Response:
        request = self._link.request(method, path, self._query | query, body)
        return await self._link.call(request, writes=False, may_resend=True)

    async def _write(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[bytes, bytes] | None = None,
        /,
        *,
        lock: Lock | None = None,
        idempotency_key: str | None = None,
    ) -> httpx.Response:
        if idempotency_key is not None and not idempotency_key.strip():
            raise ValueError("the idempotency key is empty")
        query: dict[str, object] = {**self._query, "metadata.idempotencyKey": idempotency_key}
        if lock:
            query |= {"metadata.lockResourceId": lock.resource, "metadata.lockOwner": lock.owner}
        request = self._link.request(method, path, query, body, headers=headers)
        return await self._link.call(request, writes=True, may_resend=idempotency_key is not None)


def _entry(key: str, reply: httpx.Response) -> Entry:
    return Entry(key, value_in_body(reply.content), reply.headers.get("etag"))
