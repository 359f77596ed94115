"""Which Components need the full image. Sidecars run the operator's image by default, so it asks its own."""

import contextlib

from statecar import extras, text
from statecar.components.definitions.component import component_type, define, is_state_component
from statecar.components.definitions.model import Definition
from statecar.components.lint.manifest import ClusterSecrets
from statecar.errors import Misconfigured
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.stores import catalog
from statecar_operator.components.fields import field_problem
from statecar_operator.names import Manifest

FIX = "annotate its apps' pods with statecar.io/sidecar-image: full"


def lacking_in(component: Manifest) -> str | None:
    """The type or setting that this image has no client for. The Component is a store or a secret store."""
    if field_problem(component):
        return None
    if is_state_component(component):
        return lacking(define(component, ClusterSecrets(), generation=0, revision=0))
    return _lacking_secret_store(component_type(component))


def lacking(definition: Definition) -> str | None:
    with contextlib.suppress(Misconfigured):
        spec = catalog.find(definition.type, definition.version)
        if extras.is_absent(spec.extra):
            return spec.types[0]
        for switch, extra in spec.switched_extras:
            if text.is_true(definition.metadata.get(switch.lower(), "")) and extras.is_absent(extra):
                return switch
    source = definition.secret_source
    return _lacking_secret_store(source.store.type) if source and source.keys else None


def _lacking_secret_store(kind: str) -> str | None:
    spec = REMOTE_TYPES.get(kind.lower())
    return kind.lower() if spec and extras.is_absent(spec.extra) else None
