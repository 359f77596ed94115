"""A reserved key under an app's prefix, through which its sidecars agree. No call of the API shows it."""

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
        return (await self._read())[0]

    async def update(self, change: Callable[[T], T], *, strong: bool = False) -> T:
        """Writes only if `change` changes it, and starts again if another sidecar came between."""
        while True:
            record, etag = await self._read()
            if (changed := change(record)) == record:
                return record
            try:
                await in_time(
                    self._write(changed, etag, strong and self._plan.capabilities.strong), self._plan
                )
            except Conflict:
                continue
            except StateError as error:
                raise self._failure(error, "write") from None
            return changed

    async def _read(self) -> tuple[T, str | None]:
        try:
            driver, strong = self._driver, self._plan.capabilities.strong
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

    async def _write(self, record: T, etag: str | None, strong: bool) -> None:
        if record == self._empty:
            await self._driver.delete(Write(self._key, None, etag=etag, strong=strong))
        else:
            value = msgspec.json.encode(record)
            write = Write(
                self._key,
                value,
                is_json=True,
                etag=etag,
                create_only=not etag,
                strong=strong,
                guard_only=True,
            )
            await self._driver.save(write, value)

    def _failure(self, error: StateError, verb: str) -> StateError:
        """Whatever became of the record, nothing of the caller's was written."""
        message = f"cannot {verb} {self._title}: {error}"
        if isinstance(error, Unavailable | OutcomeUnknown):
            return Unavailable(message)
        return Misconfigured(message, error.cause if isinstance(error, Misconfigured) else "UnreadableRecord")
