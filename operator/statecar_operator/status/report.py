"""What a replica tells `kubectl statecar`. It holds no metadata values."""

import msgspec

from statecar.components.definitions.model import Problem
from statecar.state.move_record import MoveStatus
from statecar.stores.risk import Risk


class PodStore(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    wanted_generation: int
    serving_generation: int | None
    current: bool
    """Whether it serves the newest definition, which a change of Secret renews without a new generation."""
    problem: Problem | None
    read_only: str = ""
    """Why it refuses writes, if it does."""
    risks: tuple[Risk, ...] = ()


class PodReport(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    app_id: str
    stores: list[PodStore]
    configuration_problem: Problem | None = None
    version: str = ""
    """Empty for a sidecar from before they gave one."""


class ComponentReport(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    type: str
    generation: int
    ready: str
    reason: str
    message: str
    sidecars: int
    serving: int
    moves: dict[str, MoveStatus] = {}
    """By app id."""


class Loss(msgspec.Struct, frozen=True):
    namespace: str
    store: str
    """Empty for an app that has no store at all, and none that it is known to have had."""
    message: str
    fix: str
    app_id: str = ""


class ReplicaReport(msgspec.Struct, frozen=True, rename="camel"):
    leading: bool
    hears_every_replica: bool
    certificate: str
    """The chain being served, in PEM."""
    components: list[ComponentReport]
    pods: list[PodReport]
    losses: list[Loss] = []
    records_failure: str = ""
    version: str = ""
