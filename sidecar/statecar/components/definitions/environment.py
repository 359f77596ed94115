"""`envRef`: metadata values from the sidecar's own environment."""

import os
from collections.abc import Mapping

import msgspec

from statecar.components.definitions.component import clean_secret
from statecar.components.definitions.model import Definition
from statecar.errors import Misconfigured
from statecar.text import quote


class NotOnThisMachine(Misconfigured):
    """The manifest may be right, for a machine that has the file or the variable."""

    cause = "MissingSecret"


def is_reserved(name: str) -> bool:
    """A Component must not be a way to read the sidecar's own tokens and settings."""
    return name.upper() == "APP_API_TOKEN" or name.upper().startswith(("DAPR_", "STATECAR_")) or " " in name


def with_environment(definition: Definition) -> Definition:
    has_unfetched = any(map(definition.secret_names.get, definition.env_names))
    if not definition.env_names or (has_unfetched and definition.problem):  # which says why
        return definition
    values = {
        item: clean_secret(read_variable(name, os.environ)) for item, name in definition.env_names.items()
    }
    return msgspec.structs.replace(definition, metadata=definition.metadata | values, env_names={})


def read_variable(name: str, environ: Mapping[str, str]) -> str:
    allowed = environ.get("DAPR_ENV_KEYS", "").upper().split()
    if is_reserved(name) or (allowed and name.upper() not in allowed):
        raise Misconfigured(
            f"envRef {quote(name)} is not allowed: it is reserved, or missing from DAPR_ENV_KEYS",
            "MissingSecret",
        )
    if name not in environ:
        raise NotOnThisMachine(f"envRef {quote(name)} is not set in the sidecar's environment")
    return environ[name]
