"""What a driver owes the state service.

A driver gets checked input with final keys, talks to its database, and raises only `statecar.errors`:
`Conflict` when a condition failed; `Unavailable` when a read failed or a write is known not to have been
applied; `OutcomeUnknown` when a write was sent and its result was lost. It never resends a write, and turns
its client's own retries off. Any call may be cancelled.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import msgspec

from statecar.errors import NotSupported, StateError, TransactionsNotSupported
from statecar.stores.query import Index, IndexStep, KeyRange, Selection, Totals
from statecar.stores.risk import Risk

SettingsT = TypeVar("SettingsT")

_PARALLEL_READS = 32


class Record(msgspec.Struct, gc=False):
    value: bytes
    etag: str | None
    """Printable ASCII without quotes. None only for data that another program wrote without one."""
    expires_at: float | None = None
    """Unix seconds."""


class Read(msgspec.Struct, gc=False):
    strong: bool = False
    metadata: Mapping[str, str] = {}
    max_bytes: int | None = None
    """Set only for the `get_many` of a driver that has `bounds_reads`."""


class Write(msgspec.Struct, gc=False):
    """A save, or with no value a delete. An expired key counts as absent in every condition."""

    key: str
    value: bytes | None
    is_json: bool = False
    """The value is valid JSON text, for layouts that keep JSON and bytes apart."""
    etag: str | None = None
    """The key must exist with exactly this ETag. It is any text: one the store never issued is a conflict."""
    create_only: bool = False
    """The key must be absent. Never set with `etag`, and on a delete only inside a transaction."""
    ttl: int | None = None
    """Seconds, 1 or more. None clears any expiry."""
    strong: bool = False
    metadata: Mapping[str, str] = {}
    kept_expiry: float | None = None
    """On a save with an ETag and no `ttl`: leave the expiry where it is, which `get` reported as this."""
    guard_only: bool = False
    """`create_only` is the service's own guard, not a caller's `first-write`: leave no lasting mark of it."""
    new_etag: str | None = None
    """Set only for a driver that `keeps_etags`: the ETag that the value had before it was moved here."""
    check_only: bool = False
    """With an ETag and no value, in a transaction of a store that has `checks`: leave the key as it is."""


class Shard(msgspec.Struct, frozen=True, array_like=True):
    """What another key needs to be in one transaction with a given key."""

    key_suffix: str = ""
    partition: str = ""
    """The request metadata `partitionKey`."""


class KeyPage(msgspec.Struct):
    keys: list[str]
    cursor: str | None
    """None on the last page."""
    partitions: dict[str, str] = {}
    """For a key that cannot be reached without it, the request metadata `partitionKey`."""


class Candidates(msgspec.Struct):
    """One page of the rows that may match a `Selection`: stored keys, with what `get_many` would return.

    After each page, every match that has not been given yet comes after the last `ordered` row so far.
    That lets the sidecar stop early. Rows that do not match do no harm, nor do empty pages or repeats.
    """

    ordered: list[tuple[str, Record | StateError]] = []
    """In the selection's order, across pages too. The sidecar checks that, and fails the call if not."""
    loose: list[tuple[str, Record | StateError]] = []
    """Those that the database cannot judge or order exactly. A driver that cannot sort puts all rows here."""
    cursor: str | None = None
    """None on the last page. It comes back only within the same call of the API, never from a caller."""


class Driver(ABC, Generic[SettingsT]):
    call_timeout: float | None = 20.0
    """Seconds after which the service cancels a call. None if the driver bounds its own calls."""
    reads_is_json = True
    """False spares the service from finding out `Write.is_json`, which may then be left false."""
    bounds_reads = False
    """True if it never fetches more than a few megabytes of values at once, whatever their sizes.

    That holds for any number of concurrent `get` calls. Given `Read.max_bytes`, `get_many` returns results
    for only the first keys: at least one, and about as many as fit. Any other driver is asked for only a few
    values at a time.
    """
    scans_strongly = True
    """False, by the end of `open`, if `scan` refuses `strong`. Watches and transfers then do without."""
    keeps_etags = False
    """True if a save stores `Write.new_etag`, unless no ETag that the driver makes itself could equal it."""
    is_read_only = False
    """Set by the sidecar, at any time. While it is, skip upkeep that writes, such as purging expired rows."""

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings

    def inherit(self, previous: Self) -> None:
        """Called before `open` on a reload that stays on the same data, to carry over what was learned."""

    def inherit_quorum(self, previous: Self) -> None:
        """The same for the number of replicas seen, also if the address changed: it may be another name."""

    @abstractmethod
    async def open(self) -> None:
        """Connect, prove that the credentials work, and create what the layout needs."""

    def learned_capabilities(self) -> Mapping[str, Any]:
        """The fields of `Capabilities` that only `open` could find out. They replace the declared ones."""
        return {}

    @abstractmethod
    async def close(self) -> None:
        """Release everything; also called after an `open` that failed or was cancelled."""

    @abstractmethod
    async def ping(self) -> None:
        """Raise if the database does not answer. Called every few seconds."""

    async def risks(self) -> Sequence[Risk]:
        """Called a few times a minute. Give equal results while the settings stay the same."""
        return ()

    @abstractmethod
    async def get(self, key: str, read: Read) -> Record | None: ...

    async def get_many(self, keys: Sequence[str], read: Read) -> Sequence[Record | StateError | None]:
        """One result for each key, in order. Raise for a fault of the whole store."""
        records: list[Record | None] = []
        for start in range(0, len(keys), _PARALLEL_READS):
            records += await asyncio.gather(
                *(self.get(key, read) for key in keys[start : start + _PARALLEL_READS])
            )
        return records

    async def get_shared(self, key: str) -> Record | None:
        """For a key that every sidecar polls. It sees each finished write, and works whenever a write would.

        Override it where a strong `get` needs more than that, such as a quorum.
        """
        return await self.get(key, Read(strong=True))

    @abstractmethod
    async def save(self, write: Write, value: bytes) -> str:
        """Check, write `value` (which is `write.value`) and set expiry in one step. Returns the new ETag."""

    @abstractmethod
    async def delete(self, write: Write) -> None:
        """Without an ETag, deleting an absent key succeeds."""

    async def transact(self, writes: Sequence[Write]) -> None:
        """Apply all or none. There is at least one write, and each has a different key."""
        raise TransactionsNotSupported("this store has no transactions")

    def shard_of(self, write: Write) -> Shard | None:
        """None if a transaction may have any keys."""
        return None

    async def confirm_writes(self, prefix: str) -> None:
        """Return once a quorum has every earlier write under `prefix`. Override it if keys lie on shards."""
        await self.delete(Write(prefix + "||statecar-fence", None, strong=True))

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        """Unexpired keys that start with `prefix`, which is plain text and may be empty.

        Every key that exists throughout is on some page, and a page costs the same however deep it is.
        A page may be short or empty; only a store with `scan_repeats` may exceed `limit`. The cursor comes
        back from a caller, so raise `BadRequest` for one that is malformed.

        A `strong` page sees every strong write, as a strong `get` does, or the call raises.
        """
        raise NotSupported("this store cannot list its keys")

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        """Up to `limit` unexpired keys of the range, in its order.

        Called if the store has `key_ranges`, or once the index of keys under `keys.root` is built. The cursor
        is the last stored key that was looked at, or None at the end; the next call has a narrower range. So
        a page may be short or empty. Keys that are not `keys.root`'s own may be given or left out.
        """
        raise NotSupported("this store does not keep its keys in order")

    async def select(self, selection: Selection, cursor: str | None) -> Candidates | None:
        """Every unexpired row that matches, and is not written meanwhile, is on some page.

        None, on the first page only, means that the driver can do no better than the sidecar's scan.
        """
        return None

    async def totals(self, selection: Selection, path: str) -> Totals | None:
        """Of the matches' values at `path`. With None, the sidecar adds up the rows of `select`."""
        return None

    def keep_indexes(self, root: str, indexes: Sequence[Index]) -> None:
        """From now on, each write of one of `root`'s own keys changes these indexes, and no others, with it.

        Called before the first write if there are any, and again whenever they change. A database that keeps
        its own indexes needs nothing here.
        """

    async def reindex(self, root: str, keys: Sequence[str]) -> None:
        """Bring these stored keys' entries into step: their writes began before `keep_indexes` added one."""

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        """One step of a pass that leaves the index complete, while the app writes.

        Every sidecar keeps the index before the first step. The cursor is stored, so another sidecar may go
        on from it, repeat a step, or briefly run beside this one. A step has no timeout, and is cancelled
        if its sidecar stops: keep it under a second or so, unless the database builds the index itself.

        Passes go on, slowly, over a complete index, to mend what another writer or an eviction left. So
        a pass must not disturb the index's readers, and is one cheap look where the database keeps it.
        """
        raise NotSupported("this store has no indexes")

    async def check_index(self, index: Index) -> None:
        """Raise `IndexOutOfStep` if `select` would. Every sidecar calls it every few seconds."""

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        """The same for removing an index, which may be absent or half built. No sidecar keeps or uses it."""
        raise NotSupported("this store has no indexes")

    async def changes(self, prefix: str, notify: Callable[[str | None], None]) -> None:
        """Report writes to keys that start with `prefix`, until cancelled. Without this, watches poll.

        Call `notify(None)` once every later write is sure to be reported, and again whenever some may have
        been missed. Call `notify(key)` once a read would see the write. Expiries need no report, and extra
        reports do no harm. Raise `Unavailable` when the connection is lost or silent, and the service calls
        again; raise `NotSupported` if this deployment cannot do it.
        """
        raise NotSupported("this store has no notifications")

    def check(self, write: Write) -> None:
        """Raise `BadRequest` for a write that the database could not hold, before any item is written."""
