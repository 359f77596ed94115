"""From a Component and its Secrets to a definition."""

import base64
from collections.abc import Mapping
from datetime import datetime

import msgspec

from statecar.components.definitions.component import component_type, define, is_built_in_secret_store
from statecar.components.definitions.model import Definition, SecretSource
from statecar.components.definitions.secret_source import (
    KUBERNETES_TYPE,
    define_secret_source,
    refuse_another_cluster,
    require_a_type_for_clusters,
    require_own_credentials_from_kubernetes,
)
from statecar.components.read_only import asks_for_read_only
from statecar.components.sources import wire
from statecar.errors import Misconfigured
from statecar.text import quote
from statecar_operator.components.fields import field_problem, normalized
from statecar_operator.names import OBJECT_NAME, Manifest, version_of

_SECRET_CLOCK_BITS = 40


class _Fetched:
    def __init__(
        self, namespace: str, secrets: Mapping[str, Manifest | None], secret_store: Manifest | None
    ) -> None:
        """`secret_store` is the Component that `auth.secretStore` names, if there is one."""
        self._secret_store = secret_store
        self.named_kubernetes_store: SecretSource | None = None
        self._namespace = namespace
        self._secrets = secrets
        self.asked: set[str] = set()

    def secret(self, store: str, name: str, key: str) -> str | SecretSource:
        if not is_built_in_secret_store(store):
            source = self._source(store)
            if source.store.type.lower() != KUBERNETES_TYPE:
                return source
            self.named_kubernetes_store = source
        return self._from_secret(name, key)

    def _source(self, store: str) -> SecretSource:
        if not self._secret_store:
            raise Misconfigured(
                f"create the secret store Component {quote(store)} in namespace {self._namespace}, "
                "or correct auth.secretStore",
                "MissingSecret",
            )
        if problem := field_problem(self._secret_store):
            raise Misconfigured(f"secret store {quote(store)}: {problem.message}", "InvalidSecretStore")
        manifest = normalized(self._secret_store)
        require_a_type_for_clusters(component_type(manifest))
        own = _OwnCredentials(self._namespace, self._secrets, None)
        own.asked = self.asked
        source = define_secret_source(manifest, own)
        refuse_another_cluster(source.store)
        return source

    def _from_secret(self, name: str, key: str) -> str:
        if not OBJECT_NAME.fullmatch(name):
            raise Misconfigured(
                f"no Secret can be named {quote(name)}: correct secretKeyRef.name", "MissingSecret"
            )
        self.asked.add(name)
        secret = self._secrets.get(name)
        if secret is None:
            raise Misconfigured(
                f"create the Secret {quote(name)} in namespace {self._namespace}", "MissingSecret"
            )
        encoded = (secret.get("data") or {}).get(key)
        if encoded is None:
            raise Misconfigured(
                f"add the key {quote(key)} to the Secret {quote(name)}, or correct secretKeyRef.key",
                "MissingSecretKey",
            )
        try:
            return base64.b64decode(encoded).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Misconfigured(
                f"save the key {quote(key)} of the Secret {quote(name)} as UTF-8 text", "InvalidSecret"
            ) from None

    def environment(self, name: str) -> None:
        return None


class _OwnCredentials(_Fetched):
    def secret(self, store: str, name: str, key: str) -> str:
        require_own_credentials_from_kubernetes(store)
        return self._from_secret(name, key)


def secret_store_named_by(component: Manifest) -> str | None:
    auth = component.get("auth")
    name = auth.get("secretStore") if isinstance(auth, Mapping) else None
    return name if isinstance(name, str) and not is_built_in_secret_store(name) else None


def secrets_named_by(component: Manifest, secret_store: Manifest | None = None) -> frozenset[str]:
    nothing = _Fetched("", {}, secret_store)
    define(component, nothing, generation=0, revision=0)
    return frozenset(nothing.asked)


def resolve(
    component: Manifest, secrets: Mapping[str, Manifest | None], secret_store: Manifest | None = None
) -> Definition:
    """`secrets` holds each one that the Component or its secret store names; None if it does not exist."""
    metadata = component["metadata"]
    found = [secret for secret in secrets.values() if secret]
    # Any write to a Secret raises the sum. With a Secret missing it cannot load, so order does not matter.
    clock = sum(map(version_of, found)) if len(found) == len(secrets) else 0
    if secret_store:  # above the sum, which an edit that drops a Secret lowers
        clock += version_of(secret_store) << _SECRET_CLOCK_BITS
    fetched = _Fetched(metadata["namespace"], secrets, secret_store)
    created = int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp())
    definition = define(
        component,
        fetched,
        generation=metadata["generation"],
        revision=wire.make_revision(created, metadata["generation"], clock),
    )
    if problem := field_problem(component):
        # After a mistyped `scopes` this goes to every app, so it must hold no value.
        blank = dict.fromkeys(definition.metadata, "")
        # One that the sidecar has yet to read is left for it to judge.
        if (asks := asks_for_read_only(definition, definition)) or definition.metadata.get("readonly"):
            blank["readonly"] = str(asks)
        return msgspec.structs.replace(definition, metadata=blank, secret_source=None, problem=problem)
    return msgspec.structs.replace(
        definition, secret_source=definition.secret_source or fetched.named_kubernetes_store
    )
