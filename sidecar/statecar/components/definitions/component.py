"""From a Component manifest to a definition: the same rules in a folder and in the operator."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from statecar import text
from statecar.components.definitions.model import Definition, Problem, SecretSource
from statecar.errors import Misconfigured
from statecar.state.plan import CommonSettings
from statecar.stores import catalog
from statecar.text import quote

STATECAR_TYPE = "state.statecar"
"""The type by which daprd reaches Statecar. The metadata `storeType` and `storeVersion` name the real one."""

_NOT_FETCHED = "a secret store, which this sidecar is too old to read"
"""Stands in `env_names`. No variable with a space in its name may be read."""

_LOCK_SUFFIX = " (lock)"

ONLY_FOR_STATE = {
    name.lower() for field in dataclasses.fields(CommonSettings) for name in field.metadata["setting"].names
} - {"keyprefix", "leavedatabehind", "readonly"}
"""A lock Component is often a copy of a state Component. Like Dapr, it skips this metadata."""

# Any other category is taken for a mistyped `state`, so that a typo is a bad edit and not a deletion.
_OTHER_CATEGORIES = frozenset(
    {
        "bindings",
        "configuration",
        "conversation",
        "crypto",
        "exporters",
        "lock",
        "middleware",
        "nameresolution",
        "pubsub",
        "secretstores",
        "workflow",
        "workflowbackend",
    }
)


class Secrets(Protocol):
    """Both methods raise `Misconfigured`, naming the fix, for what they cannot supply."""

    def secret(self, store: str, name: str, key: str) -> str | SecretSource:
        """A `SecretSource` leaves the secret for the sidecar to fetch from there."""
        ...

    def environment(self, name: str) -> str | None:
        """None leaves the variable for the sidecar to read."""
        ...


class SecretKeyRef(msgspec.Struct):
    name: str
    key: str | None = None


class MetadataItem(msgspec.Struct, rename="camel"):
    name: str
    value: Any = None
    secret_key_ref: SecretKeyRef | None = None
    env_ref: str | None = None


class _Spec(msgspec.Struct, rename="camel"):
    type: str
    version: str | None = None
    metadata: list[MetadataItem] | None = None
    init_timeout: str | None = None


class _Auth(msgspec.Struct, rename="camel"):
    secret_store: str | None = None


class _Component(msgspec.Struct):
    spec: _Spec
    auth: _Auth | None = None


def component_type(manifest: Mapping[str, Any]) -> str:
    spec = manifest.get("spec")
    return str(spec.get("type") or "").strip() if isinstance(spec, Mapping) else ""


def is_state_component(manifest: Mapping[str, Any]) -> bool:
    """Whether it is a store that the sidecar opens, which `lock.redis` is too."""
    category = component_type(manifest).lower().partition(".")[0]
    return category not in _OTHER_CATEGORIES or is_lock_component(manifest)


def is_lock_component(manifest: Mapping[str, Any]) -> bool:
    return component_type(manifest).lower() == catalog.LOCK_TYPE


def lock_store_name(name: str) -> str:
    """What a lock Component is called if, as a folder allows, a state Component has its name too."""
    return name + _LOCK_SUFFIX


def written_name(name: str) -> str:
    return name.removesuffix(_LOCK_SUFFIX)


def is_for_statecar(manifest: Mapping[str, Any]) -> bool:
    """Whether daprd would hand this Component's calls to Statecar."""
    return component_type(manifest).lower() == STATECAR_TYPE


def is_secret_store(manifest: Mapping[str, Any]) -> bool:
    return component_type(manifest).lower().startswith("secretstores.")


def is_built_in_secret_store(name: str) -> bool:
    """In a cluster, these values of `auth.secretStore` mean its Secrets, and need no Component."""
    return name.strip().lower() in ("", "kubernetes")


def in_scope(manifest: Mapping[str, Any], app_id: str) -> bool:
    scopes = manifest.get("scopes")
    return not scopes or app_id in (scopes if isinstance(scopes, list) else [scopes])


def define(manifest: Mapping[str, Any], secrets: Secrets, *, generation: int, revision: int) -> Definition:
    """Never raises for a bad manifest: what is wrong becomes the definition's `problem`."""
    base = Definition(
        name=manifest["metadata"]["name"],
        type=component_type(manifest),
        generation=generation,
        revision=revision,
    )
    try:
        component = msgspec.convert({name: manifest.get(name) for name in ("spec", "auth")}, _Component)
    except msgspec.ValidationError as error:
        # The names are kept so that an edit that was to turn encryption on is still seen as one.
        written = written_items(manifest)
        names = dict.fromkeys(written, "")
        if text.is_false(_as_text(written.get("readonly", {}).get("value"))):
            del names["readonly"]
        return msgspec.structs.replace(
            base, secret_names=names, problem=Problem("InvalidManifest", str(error))
        )

    secret_store = (component.auth and component.auth.secret_store) or ""
    metadata: dict[str, str] = {}
    secret_names: dict[str, str] = {}
    env_names: dict[str, str] = {}
    secret_source: SecretSource | None = None
    keys: dict[str, str] = {}
    problem = None
    items = {item.name.strip().lower(): item for item in component.spec.metadata or ()}
    if is_lock_component(manifest):
        items = {name: item for name, item in items.items() if name not in ONLY_FOR_STATE}
    for name, item in items.items():
        metadata[name] = _as_text(item.value)
        try:
            _refuse_a_bare_placeholder(item.value)
            if item.env_ref and not metadata[name]:
                secret_names[name] = ""
                if (value := secrets.environment(item.env_ref)) is None:
                    env_names[name] = item.env_ref
                else:
                    metadata[name] = clean_secret(value)
            elif reference := item.secret_key_ref:
                secret_names[name] = reference.name
                key = reference.key or reference.name
                if isinstance(found := secrets.secret(secret_store, reference.name, key), SecretSource):
                    secret_source, keys[name], env_names[name] = found, key, _NOT_FETCHED
                else:
                    metadata[name] = clean_secret(found) or metadata[name]
        except Misconfigured as error:
            problem = problem or Problem(error.cause, f"metadata {item.name}: {error}")
    store_type, version = base.type, component.spec.version or "v1"
    if store_type.lower() == STATECAR_TYPE:
        store_type, version = metadata.pop("storetype", "").strip(), metadata.pop("storeversion", "") or "v1"
        problem = problem or _problem_with_store_type(store_type, component.spec.version, secret_names)
    return msgspec.structs.replace(
        base,
        type=store_type or base.type,
        version=version,
        metadata=metadata,
        spellings={} if catalog.is_built_in(store_type) else _spellings(component.spec),
        secret_names=secret_names,
        env_names=env_names,
        secret_source=secret_source and msgspec.structs.replace(secret_source, keys=keys),
        encrypted_by_daprds_driver=base.type.lower() not in (STATECAR_TYPE, catalog.LOCK_TYPE)
        and any(item.name == "primaryEncryptionKey" for item in component.spec.metadata or ()),
        init_timeout=_init_timeout(component.spec.init_timeout) or base.init_timeout,
        problem=problem,
    )


def _spellings(spec: _Spec) -> dict[str, str]:
    return {item.name.strip().lower(): item.name.strip() for item in spec.metadata or ()}


def _problem_with_store_type(
    store_type: str, version: str | None, secret_names: Mapping[str, str]
) -> Problem | None:
    if secret_names.keys() & {"storetype", "storeversion"}:
        advice = "give storeType and storeVersion as plain values, with no secretKeyRef or envRef"
    elif store_type.lower() in ("", STATECAR_TYPE):
        advice = "add the metadata storeType with the database's type, such as state.redis"
    elif (version or "").strip().lower() not in ("", "v0", "v1"):
        # Taken for a leftover of the type before, it would open the wrong layout.
        advice = f"set spec.version to v1, and put {quote(version or '')} in the metadata storeVersion"
    else:
        return None
    return Problem("InvalidManifest", f"spec.type is {STATECAR_TYPE}: {advice}")


def clean_secret(value: str) -> str:
    """Drop the newline that `echo` leaves, and, as Dapr does, the quotes of a quoted literal."""
    value = value.rstrip("\r\n")
    if value.startswith('"') and value.endswith('"'):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(value, type=str)
    return value


def _refuse_a_bare_placeholder(value: Any) -> None:
    """YAML reads {appID} as a mapping, which as a keyPrefix would put every app's keys together."""
    for placeholder in ("appID", "namespace", "podName", "uuid"):
        if value == {placeholder: None}:
            raise Misconfigured(f'put the placeholder in quotes: "{{{placeholder}}}"')


def written_items(manifest: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """`spec.metadata` by lower-case name, whatever shape it was given."""
    spec = manifest.get("spec")
    items = spec.get("metadata") if isinstance(spec, Mapping) else None
    if isinstance(items, Mapping):
        items = [{"name": name, "value": value} for name, value in items.items()]
    listed = items if isinstance(items, list) else ()
    return {str(item.get("name")).strip().lower(): item for item in listed if isinstance(item, Mapping)}


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def _init_timeout(written: str | None) -> float | None:
    try:
        seconds = text.duration(written or "")
    except ValueError:
        return None
    return seconds if seconds > 0 else None
