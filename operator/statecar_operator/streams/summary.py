"""What one replica knows of its sidecars, in the form that replicas share."""

import msgspec

from statecar.components.definitions.model import Problem
from statecar.state.move_record import MoveStatus
from statecar_operator.components.last_good import ResolvedSpec, ServedSpec


class PeerHello(msgspec.Struct, tag=True):
    token: str

    def __repr__(self) -> str:
        return "PeerHello()"


class ReportCount(msgspec.Struct, frozen=True, array_like=True):
    """How many sidecars sent the same report on one store."""

    namespace: str
    name: str
    wanted_revision: int
    serving_revision: int | None
    problem: Problem | None
    sidecars: int
    progress: str = ""
    read_only: bool | None = None
    """None from a replica of an earlier version."""


class SidecarSummary(msgspec.Struct, frozen=True, tag="Census"):
    """The tag and the `name=`s are those of earlier versions, which a rolling upgrade runs alongside."""

    apps: dict[str, dict[str, int]] = {}
    """The number of sidecars, by namespace and app id."""
    report_counts: list[ReportCount] = msgspec.field(default_factory=list, name="tallies")
    last_good: list[ServedSpec] = []
    legacy_last_good: list[ResolvedSpec] = msgspec.field(default_factory=list, name="proven")
    """What an older replica sends in place of `last_good`. It does not say which apps served each spec."""
    lost: list[tuple[str, str, str]] = []
    """A namespace, an app id, and a store that one of its running pods had and has no more."""
    moves: list[tuple[str, str, str, MoveStatus]] = []
    """A namespace, a store, an app id, and what one of its sidecars reports."""
    earlier_sidecars: list[tuple[str, str, str, str]] = []
    """The namespace, uid, name and app id of each pod whose sidecar does not read the keyspace record."""
