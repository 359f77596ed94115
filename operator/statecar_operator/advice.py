"""The warnings that `kubectl apply` prints for a Component or a Resiliency. Pure, and never a refusal."""

import msgspec

from statecar.definitions.component import define, is_state_component
from statecar.errors import Misconfigured
from statecar.resiliency.policies import Policies
from statecar.state.plan import unknown_names
from statecar.stores import catalog
from statecar.text import quote
from statecar_operator.names import Manifest
from statecar_operator.resolve import offline_problem

MAX_NAMES_CHECKED = 200


class _Later:
    """A Secret may well be applied after its Component."""

    def secret(self, store: str, name: str, key: str) -> str:
        return ""

    def environment(self, name: str) -> None:
        return None


def resiliency_warnings(resiliency: Manifest) -> list[str]:
    """Targets are not checked: they may name the policies of another manifest."""
    try:
        Policies([resiliency.get("spec") or {}])
    except Misconfigured as error:
        return [f"{error}; sidecars keep their last good policies"]
    return []


def component_warnings(component: Manifest, *, beside_dapr: bool) -> list[str]:
    if not is_state_component(component):
        return []
    named = component | {"metadata": {"name": component["metadata"].get("name") or "generated"}}
    definition = define(named, _Later(), generation=0, revision=0)
    problem = offline_problem(msgspec.structs.replace(definition, env_names=definition.secret_names))
    warnings = [problem.message] if problem else []
    if definition.problem:
        return warnings
    try:
        spec = catalog.find(definition.type, definition.version)
    except Misconfigured:
        return warnings
    written = [item["name"] for item in (component["spec"].get("metadata") or [])[:MAX_NAMES_CHECKED]]
    for name, nearest in unknown_names(spec, (name[:100] for name in written)).items():
        advice = f": did you mean {nearest}?" if nearest else ", and ignores it"
        warnings.append(f"{spec.types[0]} has no metadata {quote(name)}{advice}")
    if beside_dapr and not spec.in_dapr and not component.get("scopes"):
        warnings.append(
            f"Dapr lacks {definition.type}, so this Component would stop Dapr's sidecars in its namespace: "
            "add scopes that list only apps on Statecar"
        )
    return warnings
