"""Why a definition would not load, told with no database and perhaps without its secrets."""

import re
from collections.abc import Mapping

import msgspec

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition, Problem
from statecar.components.plan import make_plan, plan_secret_store, setting_names
from statecar.errors import Misconfigured
from statecar.state.plan import CommonSettings
from statecar.stores import catalog
from statecar.stores._shared.tls import client_context
from statecar.stores.settings import declared_settings
from statecar.stores.spec import StoreSpec
from statecar.text import comma_list, quote

STAND_IN = "5ec2e7" * 8
"""For a secret whose value is not known. It has the form of an encryption key, which every store checks."""
_CERTIFICATE_FIELDS = (("caCert", "clientCert", "clientKey"), ("ca", "cert", "key"))
_ANYONE = Identity("app", "namespace", "pod")


def load_problem(definition: Definition) -> Problem | None:
    """Items in `env_names` are not known either."""
    source = definition.secret_source if definition.left_to_fetch else None
    if source and (problem := secret_store_problem(source.store)):
        return Problem(problem.reason, f"secret store {quote(source.store.name)}: {problem.message}")
    metadata = definition.metadata | dict.fromkeys(definition.env_names, STAND_IN)
    try:
        _load(msgspec.structs.replace(definition, metadata=metadata))
    except Misconfigured as error:
        return Problem(error.cause, _without_secrets(str(error), definition))
    except Exception as error:  # a store package's own parser; its message may hold a secret
        return Problem(Misconfigured.cause, f"reading spec.metadata failed with {type(error).__name__}")
    return None


def secret_store_problem(store: Definition) -> Problem | None:
    """For one of `REMOTE_TYPES`."""
    if store.problem:
        return store.problem
    metadata = store.metadata | dict.fromkeys(store.env_names, STAND_IN)
    try:
        plan_secret_store(msgspec.structs.replace(store, metadata=metadata), _ANYONE)
    except Misconfigured as error:
        mentioned = set(re.findall(r"\w+", str(error).lower()))
        if error.cause != Misconfigured.cause or STAND_IN not in map(metadata.get, mentioned):
            return Problem(error.cause, str(error))
    return None


def _load(definition: Definition) -> None:
    known = {name: value for name, value in definition.metadata.items() if value != STAND_IN}
    try:
        spec = make_plan(definition, _ANYONE).spec
    except Misconfigured as error:
        mentioned = set(re.findall(r"\w+", str(error).lower()))
        is_about_a_stand_in = mentioned.intersection(definition.metadata).difference(known)
        if definition.problem or error.cause != Misconfigured.cause or not is_about_a_stand_in:
            raise
        spec = catalog.find(definition.type, definition.version)
        _parse_each(spec, known)
    if spec in catalog.built_in():
        names = setting_names(spec)
        _read_certificates({name: value for name, value in known.items() if name in names})


def _parse_each(spec: StoreSpec, metadata: Mapping[str, str]) -> None:
    """So that a connection string from a Secret does not hide a slip in the other items."""
    for _, declared in (*declared_settings(spec.settings), *declared_settings(CommonSettings)):
        for name in declared.names:
            value = metadata.get(name.lower(), "")
            try:
                if value.strip() and "{" not in value:  # a placeholder is not known either
                    declared.parse(value)
            except ValueError as error:
                raise Misconfigured(f"metadata {name} {error}") from None


def _read_certificates(metadata: Mapping[str, str]) -> None:
    """Drivers read them only as they connect."""
    for names in _CERTIFICATE_FIELDS:
        ca, certificate, key = (metadata.get(name.lower(), "").strip() for name in names)
        if ca:
            client_context(ca, ca_field=names[0])
        if certificate and key:
            client_context(None, certificate, key, verify="nothing", pair_fields=" and ".join(names[1:]))


def _without_secrets(message: str, definition: Definition) -> str:
    """Any item may come from a secret, also one whose parts a message quotes."""
    for name in definition.secret_names:
        for part in comma_list(definition.metadata.get(name, "")):
            message = message.replace(quote(part), "***")
    return message
