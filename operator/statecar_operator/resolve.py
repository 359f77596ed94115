"""From a Component and its Secrets to a definition, and what can be said of it without a database."""

import base64
import re
from collections.abc import Mapping
from datetime import datetime

import msgspec

from statecar.definitions import wire
from statecar.definitions.component import define
from statecar.definitions.model import Definition, Problem
from statecar.errors import Misconfigured
from statecar.identity import Identity
from statecar.state.plan import make_plan
from statecar.text import comma_list, quote
from statecar_operator.names import Manifest, version_of

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class _Fetched:
    def __init__(self, namespace: str, secrets: Mapping[str, Manifest | None]) -> None:
        self._namespace = namespace
        self._secrets = secrets
        self.asked: set[str] = set()

    def secret(self, store: str, name: str, key: str) -> str:
        if store.strip().lower() not in ("", "kubernetes"):
            raise Misconfigured(
                f"auth.secretStore {quote(store)} is not supported in a cluster: "
                "remove it, and put the value in a Kubernetes Secret",
                "UnsupportedSecretStore",
            )
        if not _OBJECT_NAME.fullmatch(name):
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


def secrets_named_by(component: Manifest) -> frozenset[str]:
    nothing = _Fetched("", {})
    define(component, nothing, generation=0, revision=0)
    return frozenset(nothing.asked)


def resolve(component: Manifest, secrets: Mapping[str, Manifest | None]) -> Definition:
    """`secrets` holds each one that the Component names; None if it does not exist."""
    metadata = component["metadata"]
    found = [secret for secret in secrets.values() if secret]
    # Any write to a Secret raises the sum. A definition that lacks one never serves, so it needs no rank.
    clock = sum(map(version_of, found)) if len(found) == len(secrets) else 0
    created = int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp())
    return define(
        component,
        _Fetched(metadata["namespace"], secrets),
        generation=metadata["generation"],
        revision=wire.make_revision(created, metadata["generation"], clock),
    )


def offline_problem(definition: Definition) -> Problem | None:
    """Items in `env_names` have values that are not known here, so then only what is absent is judged."""
    unknown = dict.fromkeys(definition.env_names, "unknown")
    try:
        make_plan(
            msgspec.structs.replace(definition, metadata=definition.metadata | unknown),
            Identity("app", "namespace", "pod"),
        )
    except Misconfigured as error:
        if definition.problem or not unknown or error.cause in ("UnknownType", "MissingField"):
            return Problem(error.cause, _without_secrets(str(error), definition))
    except Exception as error:  # one Component must not stop every replica; the message may hold a secret
        failure = Misconfigured(f"reading spec.metadata failed with {type(error).__name__}")
        return Problem(failure.cause, str(failure))
    return None


def _without_secrets(message: str, definition: Definition) -> str:
    """Any item may come from a Secret, also one whose parts a message quotes."""
    for name in definition.secret_names:
        for part in comma_list(definition.metadata.get(name, "")):
            message = message.replace(quote(part), "***")
    return message
