"""`envRef`: metadata values from the sidecar's own environment."""

import os

import msgspec

from statecar.definitions.component import clean_secret
from statecar.definitions.model import Definition
from statecar.errors import Misconfigured
from statecar.text import quote


def is_reserved(name: str) -> bool:
    """A Component must not be a way to read the sidecar's own tokens and settings."""
    return name.upper() == "APP_API_TOKEN" or name.upper().startswith(("DAPR_", "STATECAR_")) or " " in name


def with_environment(definition: Definition) -> Definition:
    if not definition.env_names:
        return definition
    values = {item: clean_secret(_read(name)) for item, name in definition.env_names.items()}
    return msgspec.structs.replace(definition, metadata=definition.metadata | values, env_names={})


def _read(name: str) -> str:
    allowed = os.environ.get("DAPR_ENV_KEYS", "").upper().split()
    if is_reserved(name) or (allowed and name.upper() not in allowed):
        raise Misconfigured(
            f"envRef {quote(name)} is not allowed: it is reserved, or missing from DAPR_ENV_KEYS",
            "MissingSecret",
        )
    if name not in os.environ:
        raise Misconfigured(f"envRef {quote(name)} is not set in the sidecar's environment", "MissingSecret")
    return os.environ[name]
