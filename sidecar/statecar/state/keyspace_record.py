"""The keyspace record: the facts that all sidecars which share a key prefix must agree on."""

import msgspec

from statecar.state.index_record import IndexEntry
from statecar.state.move_record import Arrival, Move
from statecar.state.placeholders import Doubts
from statecar.state.shared_key import SharedKey


class Encryption(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The keys that one Component's values may need."""

    checks: tuple[str, ...] = ()
    """For each key, the empty value encrypted with it. That names the key's secret, and reveals nothing."""
    primary: str | None = None
    """The secret whose key encrypts new writes. None if they are plain."""
    retired: tuple[str, ...] = ()
    """The secrets whose keys were removed, which an out-of-date sidecar or command must not use again."""
    announced: bool = False
    """A lease has passed since encryption was turned on, so no sidecar still writes without a key."""


class KeyspaceRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An unknown field is an error: it is a later version's rule, which this one would break."""

    encryption: dict[str, Encryption] = {}
    """By the Component's name, as two Components may share a prefix."""
    indexes: dict[str, IndexEntry] = {}
    """By their written form."""
    move: Move | None = None
    """The data is leaving this place, or has left."""
    arrival: Arrival | None = None
    """The data is coming here, or came."""
    lineage: str = ""
    """What the first move from here called the data. Sidecars may reach it by several addresses."""
    doubts: Doubts = ()
    """The keys where a mover's placeholder may appear, at any time and whatever has become of the move."""

    def with_encryption(self, component: str, encryption: Encryption) -> "KeyspaceRecord":
        entries = {**self.encryption, component: encryption}
        kept = {name: entry for name, entry in entries.items() if entry.checks}
        return msgspec.structs.replace(self, encryption=kept)


RecordKey = SharedKey[KeyspaceRecord]
