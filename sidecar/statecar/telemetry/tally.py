"""What one request waited for, what it read, and how it failed.

A request gets a `Tally` only when it first has something to note, so a plain get or save has none. The
transport takes it when the request ends. Work that a request starts in other tasks shares the tally if it
exists by then.
"""

import enum
from contextvars import ContextVar
from time import perf_counter
from typing import Literal, NamedTuple

Fault = Literal["server", "timeout", "caller"]


class Spent(enum.StrEnum):
    """Where time goes, other than to the database. When several apply at once, the first listed counts."""

    MOVE = "move"
    ROOM = "room"
    RETRY = "retry"
    CONTENTION = "contention"
    LOAD = "load"
    NEW_KEY = "new_key"
    BODY = "body"
    FILTER = "filter"


class Failed(NamedTuple):
    """Each field is a metric's label or is logged, so none may come from a request."""

    error_code: str
    reason: str
    fault: Fault
    refusal: str = ""
    cause: str = ""


class Tally:
    __slots__ = ("_open", "_since", "asked_wait", "failed", "is_taken", "keys_read", "retries", "seconds")

    def __init__(self) -> None:
        self.seconds: dict[Spent, float] = {}
        self.asked_wait = 0.0
        """Seconds of waiting that the caller asked for, which do not make a call slow."""
        self.keys_read = self.retries = 0
        self.failed: Failed | None = None
        self.is_taken = False
        self._open: dict[Spent, int] = {}
        self._since = 0.0

    def fail(self, failed: Failed) -> None:
        """The first failure is the cause of any later one."""
        self.failed = self.failed or failed

    def shift(self, kind: Spent, change: int) -> None:
        """Counts each moment once, however many items of a bulk call are waiting in it."""
        now, opened = perf_counter(), self._open
        if opened:
            first = next(iter(opened)) if len(opened) == 1 else next(filter(opened.__contains__, Spent))
            self.seconds[first] = self.seconds.get(first, 0.0) + now - self._since
        self._since = now
        if count := opened.pop(kind, 0) + change:
            opened[kind] = count


_current: ContextVar[Tally | None] = ContextVar("tally", default=None)
tally_if_any = _current.get


def tally() -> Tally:
    """That of the request being served."""
    if not (found := _current.get()) or found.is_taken:
        _current.set(found := Tally())
    return found


def take_tally() -> Tally:
    """Ends the request. The next one in this task starts afresh."""
    found = tally()
    found.is_taken = True
    _current.set(None)
    return found


class Spending:
    """`with Spending(kind):` around a wait. Keep it out of the path of a call that does not wait."""

    __slots__ = ("_kind", "_tally")

    def __init__(self, kind: Spent) -> None:
        self._kind, self._tally = kind, tally()

    def __enter__(self) -> None:
        self._tally.shift(self._kind, 1)

    def __exit__(self, *_: object) -> None:
        self._tally.shift(self._kind, -1)
