"""What passes between a source of definitions and the registry. The operator sends the same types."""

from typing import Annotated, Any, Protocol

import msgspec

from statecar.state.move_record import MoveStatus
from statecar.stores.risk import Risk

UNREACHABLE = "Unreachable"
"""The reason of a problem that passes by itself."""


class Problem(msgspec.Struct, frozen=True):
    """A CamelCase reason for the Ready condition, and a message that names the fix and holds no secret."""

    reason: str
    message: str


class SecretSource(msgspec.Struct, frozen=True):
    """The secret store Component that `auth.secretStore` names."""

    store: "Definition"
    scopes: list[str] = []
    keys: dict[str, str] = {}
    """The `secretKeyRef.key` of each item that is left for the sidecar to fetch."""


class FetchedPlace(msgspec.Struct, frozen=True):
    """Digests of places that only a sidecar can tell, as it has the secrets. Its source remembers them."""

    served: Annotated[str, msgspec.Meta(max_length=64)]
    held: Annotated[str, msgspec.Meta(max_length=64)] = ""
    """The place of an edit that is held."""


class Definition(msgspec.Struct, frozen=True, kw_only=True):
    """One state Component, with its secrets resolved."""

    name: str
    type: str
    version: str = "v1"
    metadata: dict[str, str] = {}
    """Names are lower-cased. Placeholders such as `{appID}` are left for the sidecar to fill in."""
    spellings: dict[str, str] = {}
    """Each name as it was written, for a type that is not built in: a pluggable store may mind the case."""
    secret_names: dict[str, str] = {}
    """For each metadata item that refers to a secret, found or not, the secret's name; empty for `envRef`."""
    env_names: dict[str, str] = {}
    """The `envRef` items that are left for the sidecar to read from its own environment.

    The items that are left to fetch are here too, under a name that cannot be read. So whatever does not
    fetch them, such as a sidecar of an earlier version, refuses the definition.
    """
    secret_source: SecretSource | None = None
    encrypted_by_daprds_driver: bool = False
    """daprd would serve it without Statecar, and keep its primary key through any later edit."""
    init_timeout: float = 5.0
    problem: Problem | None = None
    """Set when the source already knows that this cannot load."""
    generation: int = 0
    """The Component's `metadata.generation`; a folder counts edits."""
    revision: int = 0
    """Orders the definitions of one name, also when only a Secret changed: higher is newer."""

    def __repr__(self) -> str:
        return f"Definition({self.name!r}, {self.type!r}, generation={self.generation})"

    @property
    def left_to_fetch(self) -> dict[str, tuple[str, str]]:
        """The secret's name and key, for each item that the sidecar must fetch before this can load."""
        keys = self.secret_source.keys if self.secret_source and not self.problem else {}
        return {item: (self.secret_names[item], key) for item, key in keys.items()}

    def opens_the_same_store(self, other: "Definition") -> bool:
        return other == msgspec.structs.replace(self, generation=other.generation, revision=other.revision)


class Assignment(msgspec.Struct, frozen=True):
    wanted: Definition
    last_good: Definition | None = msgspec.field(default=None, name="proven")  # as earlier versions send it
    """The newest definition that a sidecar of this app has served, or its spec with today's Secrets.

    While `wanted` does not load, a sidecar that serves nothing or something older loads this instead, and
    stops using an older place at once if this one moved the data.
    """
    as_served: Definition | None = None
    """`last_good` with the secrets that it was served with, in case today's do not open it."""
    held: bool = False
    """A sidecar of this app holds `wanted`, so keys that have reached its place since do not release it."""
    fetched_place: FetchedPlace | None = None
    """As a sidecar of this app last reported it."""
    outside_writer: str = ""
    """Names a pod that may write these keys without reading the keyspace record, and the fix."""


class NamedConfiguration(msgspec.Struct, frozen=True):
    """The Configuration that a pod's `config` annotation names."""

    name: str
    spec: dict[str, Any] | None
    """None if the namespace has no Configuration of that name."""


class Snapshot(msgspec.Struct, frozen=True):
    """All that one sidecar should serve. A store that is not in it stops."""

    stores: list[Assignment] = []
    resiliencies: list[dict[str, Any]] = []
    """The `spec` of each Resiliency in scope, in order of name; a later one wins."""
    configuration: NamedConfiguration | None = None
    awaited: list[str] = []
    """The names of stores that will follow, once their secrets have been asked for."""


class StoreReport(msgspec.Struct, frozen=True, kw_only=True):
    """What a sidecar knows of one store, once it has tried the wanted definition."""

    name: str
    wanted_generation: int
    wanted_revision: int
    serving_generation: int | None
    serving_revision: int | None
    problem: Problem | None
    """Why the wanted definition does not load or, once loaded, why its database does not answer."""
    holds_edit: bool = False
    """The wanted definition is certain to leave data behind."""
    fetched_place: FetchedPlace | None = None
    progress: str = ""
    """Sentences on work that is under way. They change seldom, as each change is written to the status."""
    move: MoveStatus | None = None
    """Set while the served definition has `moveTo`."""
    read_only: str = ""
    """Why it refuses writes, if it does."""
    risks: tuple[Risk, ...] = ()
    move_targets: tuple[str, ...] = ()
    """The Components that described where it moves or has moved, and that the app does not call.

    Deleting one is the last step of a move, and no loss.
    """


class Sink(Protocol):
    """The registry, as a source sees it."""

    def apply(self, snapshot: Snapshot) -> None: ...

    def reports(self) -> list[StoreReport]: ...

    async def reports_changed(self, seen: list[StoreReport]) -> list[StoreReport]:
        """Wait until the reports differ from `seen`, and return them."""
        ...


class Source(Protocol):
    async def run(self, sink: Sink) -> None:
        """Deliver a snapshot as soon as there is one, and again on each change, until cancelled."""
        ...
