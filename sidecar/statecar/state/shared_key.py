"""A reserved key under an app's prefix, through which its sidecars agree. No call of the API shows it."""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from statecar.errors import Conflict, Misconfigured, OutcomeUnknown, StateError, Unavailable
from statecar.state.backend import in_time
from statecar.state.plan import Plan
from statecar.stores.base import Driver, Read, Write
from statecar.text import quote

T = TypeVar("T", bound=msgspec.Struct)

RESERVED = "||statecar-"
"""Follows the prefix. No plain key has the separator, and no actor key starts with it."""


class SharedKey(Generic[T]):
    """Holds a struct as JSON. The `empty` one is stored as no key at all."""

    def __init__(self, driver: Driver[Any], plan: Plan, prefix: str, name: str, empty: T) -> None:
        self.prefix = prefix
        self._driver, self._plan, self._key, self._empty = driver, plan, prefix + RESERVED + name, empty
        self._title = f"the {name} record {quote(self._key)}"

    async def read(self) -> T:
        return (await self.read_with_etag())[0]

    async def read_any_copy(self) -> T:
        """As an `eventual` call reads a key, which may work with no quorum."""
        return (await self.read_with_etag(latest=False))[0]

    async def update(self, change: Callable[[T], T], *, strong: bool = False) -> T:
        """Writes only if `change` changes it, and starts again if another sidecar came between."""
        while True:
            record, etag = await self.read_with_etag()
            if (changed := change(record)) == record:
                return record
            with contextlib.suppress(Conflict):
                await self.swap(changed, etag, strong=strong)
                return changed

    async def swap(self, record: T, etag: str | None, *, strong: bool = False) -> str | None:
        """Returns the new ETag. Raises `Conflict` unless the key has this one or, for None, is absent."""
        write = self.as_write(record, etag, strong=strong)
        sent = self._driver.save(write, write.value) if write.value else self._driver.delete(write)
        try:
            return await in_time(sent, self._plan)
        except Conflict:
            raise
        except StateError as error:
            raise self._failure(error, "write") from None

    async def delete(self) -> None:
        await self.swap(self._empty, None)

    def as_write(self, record: T, etag: str | None, *, strong: bool = False) -> Write:
        strong = strong and self._plan.capabilities.strong
        if record == self._empty:
            return Write(self._key, None, etag=etag, strong=strong)
        value = msgspec.json.encode(record)
        return Write(self._key, value, True, etag, create_only=not etag, strong=strong, guard_only=True)

    async def read_with_etag(self, *, latest: bool = True) -> tuple[T, str | None]:
        try:
            driver, strong = self._driver, latest and self._plan.capabilities.strong
            read = driver.get_shared(self._key) if strong else driver.get(self._key, Read())
            stored = await in_time(read, self._plan)
        except Unavailable:
            raise
        except StateError as error:
            raise self._failure(error, "read") from None
        if stored is None:
            return self._empty, None
        try:
            return msgspec.json.decode(stored.value, type=type(self._empty)), stored.etag
        except (ValueError, RecursionError):
            raise Misconfigured(
                f"{self._title} is damaged, or a later version of Statecar wrote it: upgrade this sidecar",
                "UnreadableRecord",
            ) from None

    def _failure(self, error: StateError, verb: str) -> StateError:
        """Whatever became of the record, nothing of the caller's was written."""
        message = f"cannot {verb} {self._title}: {error}"
        if isinstance(error, Unavailable | OutcomeUnknown):
            return Unavailable(message)
        return Misconfigured(message, error.cause if isinstance(error, Misconfigured) else "UnreadableRecord")
