"""Pods that may write a store without reading its keyspace record, which moves and some indexes rely on."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition
from statecar.components.plan import key_prefix_of
from statecar.errors import Misconfigured
from statecar_operator.components.last_good import ResolvedSpec

UNLISTED = "the operator cannot list the pods that may write these keys: its log says why"


class Kind(enum.StrEnum):
    """Each value follows the pod's name in a message."""

    EARLIER_SIDECAR = "has an earlier version of the sidecar: recreate it"
    DAPRD_ALONE = "has only daprd: put Statecar behind it, or stop it"
    BEHIND_DAPRD = "has a daprd that drives this store itself: give the Component the type state.statecar"


@dataclass(frozen=True, order=True)
class OutsideWriter:
    pod: str
    app_id: str
    kind: Kind


def needs_every_writer(definition: Definition) -> bool:
    return any(definition.metadata.get(name, "").strip() for name in ("moveto", "indexes", "queryindexes"))


def objection(
    writers: Iterable[OutsideWriter], spec: ResolvedSpec, app_id: str, *, is_for_statecar: bool
) -> str:
    """Names the first that shares this app's keys."""
    for writer in writers:
        is_served = writer.kind is Kind.BEHIND_DAPRD and is_for_statecar
        if spec.allows(writer.app_id) and not is_served and _share_keys(spec, app_id, writer.app_id):
            return f"the pod {writer.pod} may write these keys, and {writer.kind}"
    return ""


def _share_keys(spec: ResolvedSpec, *apps: str) -> bool:
    try:
        return len({key_prefix_of(spec.definition, Identity(app, spec.namespace, app)) for app in apps}) == 1
    except Misconfigured:  # it does not load
        return False
