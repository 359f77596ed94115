"""Stops a last good definition from moving an app's data when its secrets are read again."""

import hashlib

import msgspec

from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition, Problem
from statecar.components.plan import make_plan
from statecar.errors import Misconfigured

_ANYONE = Identity("app", "namespace", "pod")
MOVED_BY_SECRETS = Problem("DataLeftBehind", "its secrets no longer name the place where it last served")


def place_digest(definition: Definition) -> str:
    """Changes when the definition names another place. Empty if that cannot be told here."""
    if definition.left_to_fetch:
        return ""
    metadata = {name: value.replace("{uuid}", "uuid") for name, value in definition.metadata.items()}
    metadata |= definition.env_names  # only the sidecar has their values
    try:
        plan = make_plan(msgspec.structs.replace(definition, metadata=metadata), _ANYONE)
    except Exception:  # also from a store package's own parser
        return ""
    if plan.spec.passes_on:  # the same as while its socket is missing
        return ""
    return hashlib.sha256(msgspec.json.encode(plan.place, order="deterministic", enc_hook=repr)).hexdigest()


def in_this_environment(definition: Definition) -> Definition:
    """A standalone sidecar can tell where an `envRef` leads, and after a restart it may lead elsewhere."""
    if definition.left_to_fetch:
        return definition
    try:
        return with_environment(definition)
    except Misconfigured as error:
        return msgspec.structs.replace(definition, problem=Problem(error.cause, str(error)))


def at_the_same_place(definition: Definition, digest: str) -> Definition:
    """A last good spec follows a rotated password, but not a Secret that now names another database.

    One that served with fetched secrets has an empty digest, then and now. The sidecar judges it.
    """
    if definition.problem or not definition.secret_names or place_digest(definition) == digest:
        return definition
    return msgspec.structs.replace(definition, problem=MOVED_BY_SECRETS)
