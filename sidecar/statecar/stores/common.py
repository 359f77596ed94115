"""Small pieces that several drivers share."""

import heapq
import re
import time
import uuid
from collections.abc import Iterable, Sequence

from statecar.errors import Conflict
from statecar.stores.base import KeyPage, Write
from statecar.stores.query import KeyRange


def new_etag() -> str:
    return str(uuid.uuid4())


def check_condition(write: Write, exists: bool, etag: str | None) -> None:
    """For a driver that reads the key's state under a lock, or writes with a compare-and-swap on it."""
    if (write.create_only and exists) or (write.etag is not None and (not exists or write.etag != etag)):
        raise Conflict(write.key)


def expiry(write: Write) -> float | None:
    """When the saved value expires, in Unix seconds by this machine's clock."""
    return time.time() + write.ttl if write.ttl else write.kept_expiry


def ordered_page(keys: Sequence[str], limit: int) -> KeyPage:
    """A page from up to `limit` keys in the store's own order; the cursor is the last of them."""
    return KeyPage(list(keys), keys[-1] if len(keys) == limit else None)


def page_of_range(all_keys: Iterable[str], keys: KeyRange, limit: int) -> KeyPage:
    """For a database that can only give all of its keys."""
    within = (key for key in all_keys if keys.start <= key and (keys.end is None or key < keys.end))
    return ordered_page((heapq.nlargest if keys.reverse else heapq.nsmallest)(limit, within), limit)


def prefix_end(prefix: str) -> str | None:
    """The first text, in code point order, after all that start with `prefix`. None if there is none."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)


def sql_name(written: str) -> str:
    """A parser for names that go into statements, where no parameter can stand."""
    if not re.fullmatch(r"[A-Za-z0-9_]+", written.strip()):
        raise ValueError("must have only letters, digits and underscores")
    return written.strip()


class Interval:
    """Says when a periodic chore is due. An interval of 0 or less means never."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # The first comes within a minute: a short-lived process would otherwise never do it.
        self._last = time.monotonic() - max(seconds - 60, 0)

    def due(self) -> bool:
        if self._seconds <= 0 or time.monotonic() - self._last < self._seconds:
            return False
        self._last = time.monotonic()
        return True
