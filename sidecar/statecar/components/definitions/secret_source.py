"""A secret store Component, as the Components that name it in `auth.secretStore` see it."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from statecar.components.definitions.component import Secrets, define, in_scope, is_built_in_secret_store
from statecar.components.definitions.model import Definition, Problem, SecretSource
from statecar.errors import Misconfigured
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.text import quote

KUBERNETES_TYPE = "secretstores.kubernetes"


def define_secret_source(manifest: Mapping[str, Any], secrets: Secrets) -> SecretSource:
    """`secrets` supplies the secret store's own credentials. Raises `Misconfigured`."""
    store = define(manifest, secrets, generation=0, revision=0)
    if problem := store.problem:
        reason = "InvalidSecretStore" if problem.reason == "InvalidManifest" else problem.reason
        raise Misconfigured(f"secret store {quote(store.name)}: {problem.message}", reason)
    return SecretSource(store, manifest.get("scopes") or [])


def require_a_type_for_clusters(store_type: str) -> None:
    if store_type.lower() not in (types := (KUBERNETES_TYPE, *REMOTE_TYPES)):
        raise Misconfigured(
            f"no secret can be read from {quote(store_type)} in a cluster: use one of {', '.join(types)}",
            "UnsupportedSecretStore",
        )


def require_own_credentials_from_kubernetes(store: str) -> None:
    if not is_built_in_secret_store(store):
        raise Misconfigured(
            "a secret store's own credentials must come from Kubernetes Secrets or envRef: "
            "remove its auth.secretStore",
            "UnsupportedSecretStore",
        )


def refuse_another_cluster(store: Definition) -> None:
    if store.metadata.get("kubeconfigpath", "").strip() or "kubeconfigpath" in store.env_names:
        raise Misconfigured(
            f"remove kubeconfigPath from the secret store {quote(store.name)}: "
            "only the Secrets of this namespace can be read",
            "UnsupportedSecretStore",
        )


def as_seen_by(app_id: str, definition: Definition, newest: Definition) -> Definition:
    """An app outside the secret store's scopes gets neither its credentials nor what was read from it.

    `newest` is the Component's latest definition: a last good one must not outlast a cut in the scopes.
    """
    if not (source := definition.secret_source):
        return definition
    same_store = [
        each for each in (source, newest.secret_source) if each and each.store.name == source.store.name
    ]
    if all(in_scope({"scopes": each.scopes}, app_id) for each in same_store):
        return definition if source.keys else replace(definition, secret_source=None)
    message = f"add {quote(app_id)} to the scopes of the secret store {quote(source.store.name)}"
    return replace(
        definition,
        metadata=definition.metadata | dict.fromkeys(definition.secret_names, ""),
        secret_source=None,
        problem=Problem("MissingSecret", message),
    )
