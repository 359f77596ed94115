"""What the clients saw. Every write has a value of its own, so a read shows which write it came from."""

import enum
from typing import NamedTuple

import msgspec

ABSENT = 0


class Outcome(enum.Enum):
    OK = "ok"
    CONFLICT = "conflict"
    REFUSED = "refused"
    """The reply promised that nothing was written."""
    UNKNOWN = "unknown"


class Op(msgspec.Struct, gc=False):
    """One call's effect on one key."""

    key: str
    is_write: bool
    value: int
    """What was read or written. A delete writes ABSENT."""
    start: float
    end: float
    outcome: Outcome = Outcome.OK
    expected: int | None = None
    """The value whose ETag the write carried; ABSENT for create-only."""
    etag: str | None = None
    in_transaction: bool = False
    etag_since: float | None = None
    """The start of the call that gave the ETag that the write carried."""


class Cutover(NamedTuple):
    """At one instant between these times, every key got a new ETag."""

    earliest: float
    latest: float
