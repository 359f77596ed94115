"""Reads secrets from one secret store, in bounded time and with errors that are safe to show."""

import asyncio
import json
import pkgutil
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from statecar import extras
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.secret_stores.catalog import SecretStoreSpec

Secret = Mapping[str, str]
"""A secret's values, by key. One with a single value has it under the secret's own name."""
Read = Callable[[str], Awaitable[Secret]]
Connect = Callable[[Any, AsyncExitStack], Awaitable[Read]]


class NoSuchSecret(Misconfigured):
    cause = "MissingSecret"


@dataclass(frozen=True, kw_only=True)
class SecretStorePlan:
    spec: SecretStoreSpec
    settings: Any = field(repr=False)
    timeout: float
    refresh_interval: float
    credentials: tuple[str, ...] = field(repr=False)
    """Kept out of every message."""


class Reader:
    def __init__(self, plan: SecretStorePlan) -> None:
        self._plan = plan
        self._stack = AsyncExitStack()
        self._read: Read | None = None

    async def read(self, names: Collection[str]) -> dict[str, Secret | StateError]:
        """Each secret, or why it cannot be had: `Misconfigured` or `Unavailable`."""
        try:
            self._read = read = self._read or await self._connect()
        except Exception as error:
            await self.aclose()
            return dict.fromkeys(names, self._safe(error))
        found = await asyncio.gather(*(self._read_one(read, name) for name in names))
        if all(isinstance(each, StateError) and not isinstance(each, NoSuchSecret) for each in found):
            await self.aclose()  # so that the next attempt reads the certificates and the identity afresh
        return dict(zip(names, found, strict=True))

    async def aclose(self) -> None:
        self._read = None
        with suppress(Exception):  # a client that fails to close must not end the sidecar
            await self._stack.aclose()

    async def _connect(self) -> Read:
        spec = self._plan.spec
        try:
            connect: Connect = await asyncio.to_thread(pkgutil.resolve_name, spec.connect)
        except ModuleNotFoundError as error:
            raise extras.missing("it", spec.extra, error.name) from None
        async with asyncio.timeout(self._plan.timeout):
            return await connect(self._plan.settings, self._stack)

    async def _read_one(self, read: Read, name: str) -> Secret | StateError:
        try:
            async with asyncio.timeout(self._plan.timeout):
                secret = await read(name)
            "".join(secret.values()).encode()  # JSON can hold half a character
            return secret
        except UnicodeError:
            return Misconfigured("it is not text: save it as UTF-8", "InvalidSecret")
        except Exception as error:
            return self._safe(error)

    def _safe(self, error: Exception) -> StateError:
        if isinstance(error, TimeoutError):
            return Unavailable(f"no answer in {self._plan.timeout:g}s")
        if not isinstance(error, StateError):  # a client's own message may hold the reply
            return Unavailable(f"its client failed with {type(error).__name__}")
        message = str(error)
        for credential in self._plan.credentials:
            message = message.replace(credential, "***")
        if isinstance(error, Unavailable):
            return Unavailable(message)
        return Misconfigured(message, error.cause if isinstance(error, Misconfigured) else "")


def as_texts(members: Mapping[str, Any]) -> Secret:
    return {key: each if isinstance(each, str) else as_json(each) for key, each in members.items()}


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
