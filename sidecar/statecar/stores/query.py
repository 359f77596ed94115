"""Queries and indexes, as a driver sees them.

The sidecar judges every row that a driver gives it, so a driver may give too many, but never too few.
`stores.documents` defines the meaning of a path (`follower`) and the order of values (`rank`):

- A path is steps joined by dots, and the empty path is the whole value. A step names a member of an object,
  and is any text. A step of 1 to 9 ASCII digits also indexes an array. Nothing else looks inside an array.
- The order is: missing, null, false, true, numbers, strings, arrays, objects. Numbers compare exactly, so
  1 equals 1.0, and strings compare by code point. Of two members with one name, the last counts.
- A value that is not JSON has nothing at any path, unless it `may_be_encoded`. One that does, or that
  the layout keeps in a form that the database cannot read, is a loose candidate for every selection.

A root is what comes before an app's keys, such as `shop||`, and may be empty. Its own keys are those that
start with it and have no `||` after it. That leaves out actor state and the sidecar's reserved keys.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from decimal import Decimal
from typing import Any, Literal

import msgspec

from statecar.errors import Unavailable

Number = int | Decimal

_ENCODED = re.compile(rb"\x00\xffSCV|[A-Za-z0-9+/]{38}")


class Among(msgspec.Struct, frozen=True):
    """EQ, IN and NEQ. A missing value equals nothing, not even null, so it passes when `negated`."""

    path: str
    values: tuple[Any, ...]
    """Each is None, a bool, a `Number`, a str, a list or a dict. There may be none, or 200,000."""
    negated: bool = False


class Compare(msgspec.Struct, frozen=True):
    """Only a number passes a bound that is a number, and only a string one that is a string."""

    path: str
    operator: Literal[">", ">=", "<", "<="]
    bound: Number | str


class AllOf(msgspec.Struct, frozen=True):
    parts: tuple["Filter", ...]
    """None of them is an `AllOf`. With no parts, everything passes."""


class AnyOf(msgspec.Struct, frozen=True):
    parts: tuple["Filter", ...]


Filter = Among | Compare | AllOf | AnyOf
"""Only a leaf is ever negated, so a driver may take any part that it cannot express as true."""


class SortKey(msgspec.Struct, frozen=True):
    path: str
    descending: bool = False


class Position(msgspec.Struct, frozen=True):
    """A row's place in an order."""

    values: tuple[Any, ...]
    """One for each sort key: as in `Among`, or `documents.MISSING`."""
    key: str
    """The stored key."""


class Index(msgspec.Struct, frozen=True):
    """A root's own keys, in order of their values at `paths`, and then of key."""

    root: str
    paths: tuple[str, ...]
    """At most four. With none, it is the index of keys, `$key`."""

    @property
    def name(self) -> str:
        """16 hexadecimal digits, the same in every version, to name it by in the database."""
        return hashlib.blake2b(msgspec.json.encode([self.root, self.paths]), digest_size=8).hexdigest()


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """The own keys of `root` that start with `prefix`, pass `filter`, and come after `after`."""

    root: str
    prefix: str
    """Of the stored key, so it starts with `root`."""
    filter: AllOf = AllOf(())
    sort: tuple[SortKey, ...] = ()
    """Ties go by key, ascending by code point, even under a descending sort. So does an empty sort."""
    after: Position | None = None
    """Rows up to here are not wanted. If the database cannot express it, start from any earlier place."""
    limit: int = 500
    """About how many rows a page should have. The first page asks for what the caller needs."""
    max_bytes: int = 2**20
    """About how many bytes of values a page may have. It may always have one row."""
    strong: bool = False
    indexes: Sequence[Index] = ()
    """Those that are complete. The driver chooses among them."""
    searching: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Wrap a slow step that reads no values in this. Other calls then have the page's memory meanwhile."""


class Totals(msgspec.Struct, kw_only=True):
    """Exact, over the rows that the database can judge exactly."""

    count: int
    numbers: int
    """How many of those have a number at the path. The rest is of these."""
    sum: Number
    least: Number | None
    most: Number | None
    loose: Sequence[str] = ()
    """The stored keys of the other rows, for the sidecar to read. If over 1,000, give no totals."""


class KeyRange(msgspec.Struct, frozen=True):
    """Stored keys, in code point order. Both bounds are any text, and may hold NUL."""

    root: str
    start: str
    """The least key that is in the range."""
    end: str | None
    """The least key that is beyond it, which is above `start`. None if there is no such text."""
    reverse: bool = False
    prefix: str = ""
    """Every key in the range starts with this, for a database that lists only by prefix."""


class IndexStep(msgspec.Struct):
    cursor: str | None
    """None once the pass is over."""
    keys: int = 0
    """How many keys this step looked at, if that is known."""
    mended: int = 0
    """How many had an entry that was missing or wrong. The entries of expired keys do not count."""


class IndexOutOfStep(Unavailable):
    """From `select`, `totals` or `scan_range`: the index may lack a row. It is set aside and built again."""

    def __init__(self, index: Index, message: str) -> None:
        super().__init__(message)
        self.index = index


def may_be_encoded(stored: bytes) -> bool:
    """False for a value that is surely neither compressed nor encrypted. Neither kind is ever JSON."""
    return _ENCODED.match(stored) is not None
