"""What the clients saw. Every write has a value of its own, so a read shows which write it came from."""

import enum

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
