"""What `SqlDriver` needs of one connection to PostgreSQL or MySQL."""

import base64
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import msgspec

from statecar.errors import StateError, Unavailable, UnreadableValue
from statecar.stores.base import KeyPage, Record, Write

PURGE_ROWS = 2000


class ConnectionLost(Exception):
    """The connection failed while a statement was under way."""


class ReadOnly(Unavailable):
    """A write or a strong read reached a replica, or a server that has been set to refuse writes."""


class DiskFull(Unavailable):
    pass


@dataclass(frozen=True, kw_only=True)
class Replication:
    """What a server tells of its replicas at one moment. Backup tools and change feeds do not count."""

    server: Hashable = None
    """Positions from two servers cannot be compared."""
    connected: int = 0
    reserved: int = 0
    """The replicas for which it keeps a place, connected or not."""
    commits_wait: bool = False
    synchronous: int = 0
    """The replicas that have a commit by the time that it returns, unless it `has_lapsed`."""
    has_lapsed: bool = False
    unconfirmed_commits: int = 0
    """A count of the commits that stopped waiting for them, such as by KILL QUERY."""
    position: int = 0
    """The end of its log."""
    replica_positions: Sequence[int] = ()
    """Of those replicas whose position it shows."""
    advice: str = ""
    """For the user: how to make the server confirm writes on more replicas."""
    fault: str = ""
    """Why the server did not report its replicas."""
    asked_at: float = field(default_factory=time.monotonic)


class Session(ABC):
    """One connection. Its methods raise `ConnectionLost`, or a `StateError` if nothing took effect."""

    def __init__(self) -> None:
        self.opened_at = time.monotonic()
        self.must_reconnect = False
        """Set to have the pool replace it: a new connection may find a new primary."""
        self.wait_was_cancelled = False
        """A commit has returned before the synchronous replicas confirmed it."""
        self.last_replication: Replication | None = None

    @property
    @abstractmethod
    def is_usable(self) -> bool: ...

    @abstractmethod
    async def close(self) -> None:
        """Also stops a statement that was abandoned."""

    @abstractmethod
    async def execute(self, statement: str) -> None: ...

    @abstractmethod
    async def read(
        self, keys: Sequence[str], max_value_bytes: int | None, strong: bool = False
    ) -> dict[str, Record | StateError | int]:
        """The keys that exist. In place of a value of more than `max_value_bytes`, it gives its size.

        A strong read checks for the primary each time: a connection can outlast a switchover.
        """

    @abstractmethod
    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage: ...

    @abstractmethod
    async def save(self, write: Write, value: bytes) -> str | None:
        """The new ETag, or None if the write's condition failed."""

    @abstractmethod
    async def delete(self, write: Write) -> bool:
        """Whether a row was deleted."""

    async def overwrite(self, writes: Sequence[Write]) -> None:
        """Saves and deletes with no condition, inside a transaction. It locks their keys in order."""
        for write in writes:
            await self.save(write, write.value or b"")  # only an insert can lock a key that is absent
            if write.value is None:
                await self.delete(write)

    @abstractmethod
    async def lock(self, write: Write) -> bool:
        """Whether the key has the write's ETag. If so, it keeps it until the transaction ends."""

    @abstractmethod
    async def purge(self) -> int:
        """Deletes up to `PURGE_ROWS` expired rows, and says how many."""

    @abstractmethod
    async def require_writable(self) -> None:
        """Raises `ReadOnly`."""

    @abstractmethod
    async def replication(self) -> Replication: ...


def bytes_as_json(value: bytes) -> str:
    """Dapr's form for bytes in a JSON column."""
    return f'"{base64.b64encode(value).decode()}"'


def json_record(text: str, is_binary: bool, etag: str, expires_at: float | None) -> Record | StateError:
    try:
        return Record(msgspec.json.decode(text, type=bytes) if is_binary else text.encode(), etag, expires_at)
    except msgspec.DecodeError:
        return UnreadableValue("the row has isbinary set, but its value is not a base64 string")


def like_prefix(prefix: str) -> str:
    """A pattern for `LIKE ... ESCAPE '!'`."""
    return prefix.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
