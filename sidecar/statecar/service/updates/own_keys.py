"""Reads and swaps the keys that the sidecar keeps for an app: locks, fencing counters and receipts."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from statecar.errors import UnreadableValue
from statecar.state.changes import Change
from statecar.state.keys import OWN
from statecar.state.reads import ReadOptions, Record
from statecar.state.store import Store, Write
from statecar.text import quote

T = TypeVar("T")


@dataclass
class OwnKey(Generic[T]):
    """As it was read. Its writes conflict if it has changed since."""

    store: Store
    name: str
    partition: str
    record: Record | None
    kind: type[T]

    @classmethod
    async def read(cls, store: Store, name: str, kind: type[T], partition: str = "") -> "OwnKey[T]":
        options = ReadOptions(None, _metadata(partition), latest=True, as_stored=True)
        return cls(store, name, partition, await store.get(name, options, OWN), kind)

    def value(self) -> T | None:
        if not self.record:
            return None
        try:
            return msgspec.json.decode(self.store.decode(self.record).value, type=self.kind)
        except msgspec.MsgspecError:
            raise UnreadableValue(f"Statecar's own key {quote(self.name)} is damaged") from None

    def swap(self, value: T | None, *, ttl: int | None = None, strong: bool = False) -> Write:
        """None deletes it. With no `ttl` it keeps its expiry, and a new key has none."""
        metadata = _metadata(self.partition) | {"ttlInSeconds": str(ttl or -1)}
        encoded = None if value is None else msgspec.json.encode(value)
        change = Change(self.name, encoded, True, None, None, "strong" if strong else None, metadata)
        return self.store.prepare_swap(change, self.record, OWN, keep_expiry=not ttl)


def _metadata(partition: str) -> dict[str, str]:
    return {"partitionKey": partition} if partition else {}
