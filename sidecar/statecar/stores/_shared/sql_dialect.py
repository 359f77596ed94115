"""What the query translator needs to know of one SQL database and its table.

Paths, keys and values enter a statement only through `blob` and `text`, which spell them in hexadecimal.
Parameters would not do: a database uses an index only if it sees the index's own constants in the query.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from statecar.stores.common import prefix_end
from statecar.stores.query import Index, KeyRange

NOT_JSON_IN_BASE64 = "BEFGHghijklmnopqrstuvwxyz0123456789+/"
"""Base64 that starts with one of these has a first byte that no JSON, compressed or encrypted value has."""

_MOST_STEPS = 16


class Dialect(ABC):
    table: str
    key = "key"
    ordered_key = "key"
    """The key, as it compares by code point."""
    etag: str
    live: str
    """The condition that a row has not expired."""
    computed_once = ""
    """Ends a subquery whose columns must not be computed again at each use."""
    sorts_incrementally = True
    """Given rows in order of its first sort terms, the database sorts only the ties, and stops when full."""
    sorts_whole_rows = False
    """It would sort each row with its value, and fail if one is larger than its sort buffer."""
    has_key_order = True
    """The primary key is in order of `ordered_key`."""
    most_summed_digits = 50
    most_conditions: int | None = None
    """Where each condition fetches and parses the value anew, more than this are far slower than a scan."""

    @abstractmethod
    def blob(self, data: bytes) -> str: ...

    @abstractmethod
    def text(self, text: str) -> str: ...

    @abstractmethod
    def position(self, part: str, whole: str) -> str:
        """Counted from 1, or 0."""

    @abstractmethod
    def integer(self, digits: str) -> str:
        """Of at most `most_summed_digits`."""

    @abstractmethod
    def code(self, path: str) -> str:
        """Of the value at the path. It never raises, but means nothing in a row that has `doubt`."""

    @abstractmethod
    def number(self, path: str) -> str:
        """The text, with no exponent, of the number at the path, or NULL. As for `code`."""

    @abstractmethod
    def is_large(self, path: str) -> str:
        """An array, an object or a long string is at the path. Quicker than a look at its code."""

    @abstractmethod
    def doubt(self, paths: Sequence[str]) -> str:
        """True if the database may read one of the paths otherwise than the sidecar would. Never NULL."""

    @abstractmethod
    def may_hold(self, path: str, strings: Sequence[str]) -> list[str]:
        """Quick tests that every row with one of these at the path passes, even a row that has `doubt`."""

    @abstractmethod
    def is_own_key(self, root: str) -> str:
        """The key starts with the root, and has no `||` after it."""

    @abstractmethod
    def index_columns(self, index: Index) -> list[str]:
        """The codes of its paths."""

    @abstractmethod
    def source(self, index: Index | None, reads_values: bool) -> str:
        """What follows FROM. `reads_values` says that the statement uses `code`, `number` or `doubt`."""

    def rows_of(self, root: str, prefix: str, index: Index | None) -> list[str]:
        """The conditions for the root's own keys that start with the prefix."""
        return [*self.keys_between(prefix, prefix_end(prefix)), self.is_own_key(root)]

    def key_terms(self, index: Index | None, key: str = "") -> list[tuple[str, str]]:
        """What to sort by for the order of keys, each with the given key's value of it."""
        return [(self.ordered_key, self.key_constant(key))]

    def key_constant(self, key: str) -> str:
        return self.text(key)

    def keys_between(self, start: str, end: str | None) -> list[str]:
        below = [] if end is None else [f"{self.ordered_key} < {self.key_constant(end)}"]
        return [f"{self.ordered_key} >= {self.key_constant(start)}", *below]

    def key_range(self, keys: KeyRange, limit: int) -> str:
        """Selects keys, each with whether it is live: a page costs the same however many have expired."""
        return (
            f"SELECT {self.key}, {self.live} FROM {self.source(None, False)} "
            f"WHERE {all_of(self.keys_between(keys.start, keys.end))} "
            f"ORDER BY {self.ordered_key}{' DESC' * keys.reverse} LIMIT {limit:d}"
        )

    def at_least(self, terms: Sequence[tuple[str, str]]) -> str:
        """Columns against their constants, as tuples compare, in a form that an index can seek."""
        columns, constants = zip(*terms, strict=True)
        return f"({', '.join(columns)}) >= ({', '.join(constants)})"

    def sums(self, integer: str) -> tuple[str, str]:
        """The sum is the first times 10**9, plus the second."""
        return "0", f"sum({integer})"

    def can_follow(self, path: str) -> bool:
        return "\0" not in path and len(path) <= 1000 and len(steps_of(path)) <= _MOST_STEPS


def steps_of(path: str) -> list[str]:
    return path.split(".") if path else []


def is_array_index(step: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", step) is not None


def all_of(conditions: Iterable[str]) -> str:
    return f"({' AND '.join(conditions) or 'true'})"


def any_of(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'false'})"
