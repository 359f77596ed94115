"""An index's entry in the keyspace record, and the changes that may be made to it."""

import enum
import os
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace


class Phase(enum.StrEnum):
    BUILDING = "Building"
    READY = "Ready"
    """The only phase in which queries use it."""
    REPAIRING = "Repairing"
    """It was found out of step, and is ready again after a pass that mends nothing."""
    RETIRING = "Retiring"
    """Writers still keep it, for the queries of sidecars that have yet to see this."""
    DROPPING = "Dropping"
    """The only phase in which writers do not keep it."""


class IndexEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    phase: Phase
    epoch: str
    """New with each phase, so that work which began in another counts for nothing."""
    holders: dict[str, str] = {}
    """Each `app/Component` that declares it, with any doubt that one of its sidecars has raised."""
    checks: int = 0
    """How many passes have found it in step."""
    problem: str = ""

    def entering(self, phase: Phase, problem: str = "") -> "IndexEntry":
        return IndexEntry(phase, os.urandom(6).hex(), self.holders, problem=problem)


Entries = dict[str, IndexEntry]


def with_declared(entries: Entries, holder: str, declared: Collection[str]) -> Entries:
    """Adds what `holder` declares, and answers any doubt of it."""
    entries = dict(entries)
    for name in declared:
        entry = entries.get(name) or IndexEntry(Phase.RETIRING, "")
        entry = replace(entry, holders={**entry.holders, holder: ""})
        entries[name] = entry.entering(Phase.BUILDING) if entry.phase is Phase.RETIRING else entry
    return entries


def with_doubts(entries: Entries, holder: str, declared: Collection[str]) -> Entries:
    """Asks whether any sidecar of `holder`, which may have another generation, still wants the others."""
    return {
        name: replace(entry, holders={**entry.holders, holder: os.urandom(6).hex()})
        if name not in declared and entry.holders.get(holder) == ""
        else entry
        for name, entry in entries.items()
    }


def without_doubted(entries: Entries, holder: str, doubts: Mapping[str, str]) -> Entries:
    """Takes `holder` off each index whose doubt no sidecar has answered."""
    entries = dict(entries)
    for name, doubt in doubts.items():
        if doubt and (entry := entries.get(name)) and entry.holders.get(holder) == doubt:
            entry = replace(
                entry, holders={other: it for other, it in entry.holders.items() if other != holder}
            )
            stays = entry.holders or entry.phase is Phase.DROPPING
            entries[name] = entry if stays else entry.entering(Phase.RETIRING)
    return entries
