"""Whether a Component is Ready, from what the operator and the sidecars know. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from statecar.components.definitions.model import Problem
from statecar.stores.catalog import may_be_pluggable
from statecar.text import is_true
from statecar_operator.components import drivers
from statecar_operator.components.directory import Entry
from statecar_operator.names import Manifest
from statecar_operator.status import moves
from statecar_operator.status.moves import Moves
from statecar_operator.streams.summary import ReportCount

_READ_ONLY_IGNORED = Problem(
    "ReadOnlyIgnored",
    "some sidecars are too old to know readOnly, and still write: recreate the pods that "
    "kubectl statecar status names",
)


@dataclass(frozen=True)
class ComponentStatus:
    generation: int
    ready: str
    """`True`, `False` or `Unknown`."""
    reason: str
    message: str
    sidecars: int
    """Connected, and in scope."""
    serving: int
    """Of those, how many serve this very definition."""
    moves: Moves = field(default_factory=dict)

    @property
    def condition(self) -> tuple[int, str, str]:
        return self.generation, self.ready, self.reason

    @classmethod
    def published_on(cls, component: Manifest) -> Self | None:
        status = component.get("status") or {}
        if not (ready := _ready_condition(component)):
            return None
        return cls(
            status.get("observedGeneration", 0),
            ready["status"],
            ready["reason"],
            ready["message"],
            status.get("sidecars", 0),
            status.get("serving", 0),
            moves.published_in(status),
        )

    def as_manifest(self, component: Manifest, now: str) -> Manifest:
        before = _ready_condition(component)
        others = [
            item for item in (component.get("status") or {}).get("conditions", ()) if item is not before
        ]
        condition = {
            "type": "Ready",
            "status": self.ready,
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": self.generation,
            "lastTransitionTime": before["lastTransitionTime"]
            if before and before["status"] == self.ready
            else now,
        }
        return {
            "observedGeneration": self.generation,
            "sidecars": self.sidecars,
            "serving": self.serving,
            "conditions": [condition, *others],
            **(
                moves.as_manifest(self.moves)
                if self.moves or "moves" in (component.get("status") or ())
                else {}
            ),
        }


def compute_status(
    entry: Entry, apps: Mapping[str, int], report_counts: Sequence[ReportCount]
) -> tuple[ComponentStatus, bool]:
    """The status, and whether every sidecar in scope has reported."""
    wanted = entry.wanted.definition
    scopes = entry.wanted.scopes
    sidecars = sum(apps.get(app_id, 0) for app_id in set(scopes)) if scopes else sum(apps.values())
    current = [count for count in report_counts if count.wanted_revision == wanted.revision]
    heard = sum(count.sidecars for count in current)
    serving = sum(count.sidecars for count in current if count.serving_revision == wanted.revision)
    problems: Counter[Problem] = Counter()
    for count in current:
        if count.problem:
            problems[count.problem] += count.sidecars
        elif count.read_only is False and is_true(wanted.metadata.get("readonly", "")):
            problems[_READ_ONLY_IGNORED] += count.sidecars

    # A sidecar's image may have a store type or a codec that the operator's lacks.
    # Only the sidecars can see a pluggable store's socket.
    is_pluggable = entry.problem and entry.problem.reason == "UnknownType" and may_be_pluggable(wanted.type)
    if entry.problem and not serving and not is_pluggable:
        return ComponentStatus(
            wanted.generation, "False", entry.problem.reason, entry.problem.message, sidecars, 0
        ), True
    if problems:
        # By name and not by count, so that the reason does not flap while reports arrive.
        problem = min(problems, key=lambda problem: (problem.reason, problem.message))
        condition = "False", problem.reason, problem.message
    elif serving:
        condition = "True", "Serving", _serving_message(current)
    elif sidecars:
        condition = "Unknown", "Loading", "No sidecar has reported on this definition yet."
    elif is_pluggable:
        condition = (
            "Unknown",
            "UnknownType",
            "The type is not built in. A pod's pluggable store may provide it.",
        )
    elif lacked := drivers.lacking(wanted):
        condition = "True", "Valid", f"No sidecar uses it yet. {lacked} needs the full image: {drivers.FIX}."
    else:
        condition = (
            "True",
            "Valid",
            "The definition is valid. No sidecar uses it, so its database is untried.",
        )
    return ComponentStatus(wanted.generation, *condition, sidecars, serving), heard == sidecars


def _serving_message(current: Sequence[ReportCount]) -> str:
    sentences = ["Sidecars have opened this store."]
    if all(count.read_only for count in current):
        sentences.append("It is read-only.")
    elif any(count.read_only for count in current):
        sentences.append("It is read-only for some of them.")
    return " ".join([*sentences, max(count.progress for count in current)]).rstrip()


def _ready_condition(component: Manifest) -> Manifest | None:
    conditions = (component.get("status") or {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == "Ready"), None)
