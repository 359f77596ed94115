"""Consul KV through its transaction endpoint, which carries any key and returns the index of a write."""

import asyncio
import base64
import contextlib
import heapq
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from statecar.errors import Conflict, CredentialsRefused, OutcomeUnknown, StateError, StoreFailure
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import new_etag, ordered_page, page_of_range
from statecar.stores.drivers.consul import ConsulSettings
from statecar.stores.drivers.consul.api import Api, token_refused
from statecar.stores.query import KeyRange

Operation = dict[str, Any]

_LARGEST_IN_A_TRANSACTION = 350 * 1024
"""Consul takes 512 KiB of request, and values travel there as base64."""
_PAUSE_BETWEEN_LISTS = 0.1
_LISTED_BYTES_A_SECOND = 2**22
_FAILED_CHECK = re.compile(r"(index is stale|doesn't exist|\" exists|current modify index \d+ != \d+)$")
_ALTERED_IN_A_URL = re.compile(r"/\.{0,2}/|/\.{1,2}$")


class ConsulDriver(Driver[ConsulSettings]):
    _api: Api

    async def open(self) -> None:
        https = "https" in (self.settings.scheme, self.settings.address[0])
        self._tls = await asyncio.to_thread(self.settings.tls_context, https)
        self._api = Api(self.settings, self._tls)
        await self.ping()

    async def close(self) -> None:
        if hasattr(self, "_api"):
            await self._api.aclose()

    async def ping(self) -> None:
        # Needs a leader and a known token, but no right to any key: a policy may cover one app alone.
        await self._api.call(f"kv/{self._path('||')}", {"keys": ""}, writes=False)

    async def get(self, key: str, read: Read) -> Record | None:
        entry = await self._entry(key, read.strong)
        return Record(base64.b64decode(entry["Value"] or ""), str(entry["ModifyIndex"])) if entry else None

    async def save(self, write: Write, value: bytes) -> str:
        if len(value) > _LARGEST_IN_A_TRANSACTION and not _ALTERED_IN_A_URL.search(self._path(write.key)):
            return await self._save_large(write, value)
        return str((await self._commit([write]))["Results"][0]["KV"]["ModifyIndex"])

    async def delete(self, write: Write) -> None:
        await self._commit([write])

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._commit(writes)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        keys = await self._all_keys(prefix, strong)
        return ordered_page(heapq.nsmallest(limit, (key for key in keys if key > (cursor or ""))), limit)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        return page_of_range(await self._all_keys(keys.prefix, strong), keys, limit)

    async def _all_keys(self, prefix: str, strong: bool) -> list[str]:
        """Consul has no pages, so each one is cut from the whole list."""
        start = self._path(prefix)
        query: dict[str, object] = {"keys": "", "consistent": ""} if strong else {"keys": ""}
        paths = await self._api.call(f"kv/{_carried(start)}", query, writes=False) or ()
        return [path.removeprefix(self._path("")) for path in paths if path.startswith(start)]

    async def changes(self, prefix: str, notify: Callable[[str | None], None]) -> None:
        start, known, index = self._path(prefix), None, 0
        # A connection of its own, which it holds for as long as nothing changes.
        async with contextlib.aclosing(Api(self.settings, self._tls)) as api:
            while True:
                entries, reached = await api.entries_after(_carried(start), index)
                found = {(each["Key"], each["ModifyIndex"]) for each in entries}
                if known is None:
                    notify(None)
                else:
                    for path in {path for path, _ in found ^ known if path.startswith(start)}:
                        notify(path.removeprefix(self._path("")))
                # The index goes back when a snapshot is restored.
                known, index = found, reached if reached >= index else 0
                # Consul sends every value again after each change, so a large app must ask less often.
                size = sum(len(each["Key"]) + len(each["Value"] or "") for each in entries)
                del entries
                await asyncio.sleep(max(_PAUSE_BETWEEN_LISTS, size / _LISTED_BYTES_A_SECOND))

    def _path(self, key: str) -> str:
        return f"{self.settings.folder}/{key}"

    async def _entry(self, key: str, strong: bool) -> Any:
        body = msgspec.json.encode([{"KV": {"Verb": "get", "Key": self._path(key)}}])
        reply = await self._api.call("txn", {"consistent": ""} if strong else {}, body, writes=False)
        if reply["Errors"]:
            if isinstance(error := _refusal(reply["Errors"][0]["What"], key), Conflict):
                return None
            raise error
        if not reply["Results"]:  # Consul leaves out what the token may not read
            raise token_refused()
        return reply["Results"][0]["KV"]

    async def _commit(self, writes: Sequence[Write]) -> Any:
        steps = [(write.key, operation) for write in writes for operation in self._operations(write)]
        body = msgspec.json.encode([{"KV": operation | {"Key": self._path(key)}} for key, operation in steps])
        reply = await self._api.call("txn", {}, body, writes=True)
        if errors := reply["Errors"]:
            raise _refusal(errors[0]["What"], steps[errors[0]["OpIndex"]][0])
        return reply

    def _operations(self, write: Write) -> list[Operation]:
        index = _expected_index(write)
        if write.value is not None:
            verb: Operation = {"Verb": "set"} if index is None else {"Verb": "cas", "Index": index}
            return [verb | {"Value": write.value, "Flags": _new_flags()}]
        if index is None:
            return [{"Verb": "delete"}]
        # Not delete-cas, which succeeds on a missing key.
        check: Operation = {"Verb": "check-index" if index else "check-not-exists", "Index": index}
        return [check] if write.check_only else [check, {"Verb": "delete"}]

    async def _save_large(self, write: Write, value: bytes) -> str:
        index, flags = _expected_index(write), _new_flags()
        query: dict[str, object] = {"flags": flags} if index is None else {"flags": flags, "cas": index}
        if not await self._api.call(f"kv/{self._path(write.key)}", query, value, writes=True):
            raise Conflict(write.key)
        try:
            entry = await self._entry(write.key, strong=True)
        except StateError as error:
            raise OutcomeUnknown(f"the value was saved, but its ETag could not be read: {error}") from None
        # If it has been overwritten already, any ETag that matches nothing is the right one.
        return str(entry["ModifyIndex"]) if entry and entry["Flags"] == flags else new_etag()


def _carried(prefix: str) -> str:
    """As much of it as a URL keeps intact."""
    return _ALTERED_IN_A_URL.split(prefix)[0]


def _new_flags() -> int:
    """Consul moves the index only if the entry differs. 53 bits pass unchanged through any JSON parser."""
    return secrets.randbits(53)


def _expected_index(write: Write) -> int | None:
    if write.etag is None:
        return 0 if write.create_only else None
    if not re.fullmatch(r"[1-9][0-9]{0,14}", write.etag):
        raise Conflict(write.key)
    return int(write.etag)


def _refusal(what: str, key: str) -> Conflict | CredentialsRefused | StoreFailure:
    if what.startswith("Permission denied"):
        return token_refused()
    return Conflict(key) if _FAILED_CHECK.search(what) else StoreFailure(f"Consul: {what}")
