"""What the keyspace records of a move's source and target say about it."""

import hashlib
from typing import Literal

import msgspec

from statecar.state.plan import Plan
from statecar.text import quote

Phase = Literal["Copying", "Verifying", "Ready", "Moved", "Blocked"]
Stage = Literal["count", "prune", "copy", "compare", "extras", "done"]


class _Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class MoveStatus(msgspec.Struct, frozen=True, rename="camel"):
    """For people. Nothing is decided by it."""

    phase: Phase
    target: str
    keys_done: int = 0
    """In this phase."""
    keys_total: int | None = None
    """As counted before the copy."""
    seconds_left: int | None = None
    """Until both sides have been compared."""
    reason: str | None = None
    """Why it is blocked, or what it is waiting for."""

    def sentence(self) -> str:
        """With no counts, so that it seldom changes."""
        return f"Move to {quote(self.target)}: {self.phase}{f' ({self.reason})' if self.reason else ''}."


class Checkpoint(_Part, frozen=True):
    stage: Stage = "count"
    space: int = 0
    cursor: str | None = None
    done: int = 0
    total: int = 0
    unexplained: str = ""
    """A key that this comparison found to differ, though no journal lists it."""
    blamed: str = ""
    """The same, from the comparison before."""


class Writer(_Part, frozen=True):
    """How far the mover has followed one journal."""

    pages: int = 0
    losses: int = 0
    absent: bool = False
    """The cutover does not wait for it, so it must join again before it answers a call."""


class Move(_Part, frozen=True):
    """In the source's record."""

    id: str
    arrival: str
    """The id in the target's record. Sidecars may reach one database by several addresses."""
    lineage: str
    status: MoveStatus
    actors_of: str = ""
    """The app whose actor state the Component serves."""
    copies_actors: bool = False
    """False within one database, where actor state stays in its place."""
    copies_outbox: bool = False
    encoding: str = ""
    """How the target's values are written. If that is edited, the move must start again."""
    snapshot: bool = False
    """The source goes on serving after the cutover."""
    writers: dict[str, Writer] = {}
    mover: str = ""
    saves: int = 0
    fence_writes: int = 0
    checkpoint: Checkpoint = Checkpoint()
    hold: str = ""
    moved: bool = False


class Arrival(_Part, frozen=True):
    """In the target's record."""

    id: str
    lineage: str
    """The data's first place, which stays the same through every move."""
    origins: tuple[str, ...]
    """The source, as each sidecar addresses it."""
    claimed: tuple[str, ...] = ()
    """The keys here that the move may replace: "" for the plain ones, and an app's id for its actors'."""
    after: str = ""
    """The id of the arrival at the source, if the data had been moved there."""
    component: str = ""
    """The name under which this place was described as the target."""
    revoked: str = ""
    """A move that has switched, and must be undone as this place then lost writes."""
    complete: bool = False
    actors_of: str = ""
    etag_suffix: str = ""


def encoding_id(plan: Plan) -> str:
    key = plan.cipher.primary if plan.cipher and plan.encrypts_writes else ""
    return "|".join((key, *plan.common.compression, *plan.common.codecs))


def place_id(plan: Plan) -> str:
    described = msgspec.json.encode(plan.place, order="deterministic", enc_hook=repr)
    return hashlib.sha256(described).hexdigest()[:32]
