"""What is wrong with the Component that a `moveTo` names."""

from collections.abc import Iterable, Mapping
from typing import Any

from statecar.components.definitions.component import define, in_scope, is_state_component
from statecar.components.definitions.spelling import near_miss
from statecar.components.lint.dry_load import STAND_IN
from statecar.components.lint.manifest import ClusterSecrets
from statecar.text import quote

Manifest = Mapping[str, Any]


def move_problem(component: Manifest, neighbours: Iterable[Manifest]) -> str | None:
    """`neighbours` are the Components of its namespace."""
    if not is_state_component(component) or not (name := _move_to(component)):
        return None
    names = f"moveTo names {quote(name)}"
    if name == component["metadata"].get("name"):
        return f"{names}, which is this Component: name another that describes the new place"
    stores = list(filter(is_state_component, neighbours))
    if not (targets := [each for each in stores if each["metadata"].get("name") == name]):
        meant = near_miss(name, [each["metadata"].get("name", "") for each in stores])
        return f"{names}, which is no state Component: {f'did you mean {meant}?' if meant else 'add it'}"
    if any(map(_move_to, targets)):
        return f"{names}, which has a moveTo of its own: remove one"
    apps = component.get("scopes") or []
    if not apps and all(each.get("scopes") for each in targets):
        return f"{names}, whose scopes leave out apps that this Component serves: give both the same scopes"
    if left_out := [app for app in apps if not any(in_scope(each, app) for each in targets)]:
        return f"{names}, whose scopes leave out the app {quote(left_out[0])}: add it there"
    return None


def _move_to(component: Manifest) -> str:
    named = {**component, "metadata": {"name": "", **component["metadata"]}}  # it may have only generateName
    definition = define(named, ClusterSecrets(), generation=0, revision=0)
    name = definition.metadata.get("moveto", "").strip()
    return "" if name == STAND_IN else name
