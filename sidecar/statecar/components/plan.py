"""Checks a definition without connecting to anything. The operator and `statecar validate` use this too."""

import re
import uuid
from collections.abc import Iterable

from statecar import text
from statecar.components.definitions.component import written_name
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import UNREACHABLE, Definition
from statecar.components.encryption_keys import load_cipher
from statecar.components.setting_names import SettingNames, WatchedMetadata
from statecar.errors import Misconfigured, Unavailable
from statecar.secret_stores.catalog import REMOTE_TYPES, RefreshSettings
from statecar.secret_stores.reader import SecretStorePlan
from statecar.state.index_settings import KEY_ORDER, parse_query_indexes
from statecar.state.keys import SEPARATOR, blurs_separator
from statecar.state.plan import CommonSettings, Plan
from statecar.state.values import Pipeline
from statecar.stores import catalog
from statecar.stores.settings import parse_settings, secret_texts
from statecar.stores.spec import StoreSpec

# Dapr reads these on every store, and only for an outbox.
_INERT_FIELDS = ("outboxPubsub", "outboxDiscardWhenMissingState")
# The other common fields stay here: a store must not see the encryption keys, nor expire the keyspace record.
_ALSO_THE_STORES = ("keyprefix", "actorstatestore", "readonly")
_PLACEHOLDER = re.compile(r"\{(uuid|podName|appID|namespace)\}")


def make_plan(definition: Definition, identity: Identity) -> Plan:
    """Raises `Misconfigured`, or `Unavailable` while a secret store is.

    Items in `definition.env_names` must have been filled in.
    """
    if definition.problem and definition.problem.reason == UNREACHABLE:
        raise Unavailable(definition.problem.message)
    if definition.problem:
        raise Misconfigured(definition.problem.message, definition.problem.reason)
    spec = catalog.find(definition.type, definition.version)
    metadata = {name: _fill_placeholders(value, identity) for name, value in definition.metadata.items()}
    common = parse_settings(CommonSettings, metadata)
    cipher = load_cipher(
        definition, read_unencrypted=common.read_unencrypted, write_unencrypted=common.write_unencrypted
    )
    watched = WatchedMetadata(metadata)
    values = Pipeline((*common.compression, *common.codecs), watched, cipher)
    names = setting_names(spec)
    if spec.passes_on:
        names.refuse_slips(metadata, claimed=watched.asked | set(filter(names.is_unlike_any, metadata)))
        passed_on = {
            definition.spellings.get(name, name): value
            for name, value in metadata.items()
            if name not in names or name in _ALSO_THE_STORES
        }
        settings = spec.passes_on(definition.name, passed_on)
    else:
        names.refuse_slips(metadata, claimed=watched.asked)
        settings = parse_settings(spec.settings, metadata)
    spec.validate(metadata)
    capabilities = spec.narrow(settings, spec.capabilities)
    plan = Plan(
        name=definition.name,
        app_id=identity.app_id,
        init_timeout=definition.init_timeout,
        spec=spec,
        settings=settings,
        common=common,
        capabilities=capabilities,
        prefix=(_lock_prefix if spec.holds_only_locks else _key_prefix)(
            common.key_prefix, definition.name, identity
        ),
        cipher=cipher,
        values=values,
        secrets=_worth_hiding(
            *secret_texts(spec.settings, metadata),
            *secret_texts(CommonSettings, metadata),
            *(metadata[name] for name in definition.secret_names),
        ),
    )
    _check_indexes(plan)
    return plan


def key_prefix_of(definition: Definition, identity: Identity) -> str:
    """Also answers for most definitions that do not load."""
    written = definition.metadata.get("keyprefix", "").strip() or CommonSettings.key_prefix
    return _key_prefix(_fill_placeholders(written, identity), definition.name, identity)


def plan_secret_store(store: Definition, identity: Identity) -> SecretStorePlan:
    """Raises `Misconfigured`."""
    if not (spec := REMOTE_TYPES.get(store.type.lower())):
        raise Misconfigured(
            "this sidecar is too old for its type: recreate the pod", "UnsupportedSecretStore"
        )
    kind = spec.load_settings()
    if store.version.strip().lower() not in ("", "v0", "v1"):
        raise Misconfigured("set spec.version to v1", "UnknownVersion")
    metadata = {name: _fill_placeholders(value, identity) for name, value in store.metadata.items()}
    SettingNames((kind, RefreshSettings), spec.inert_fields).refuse_slips(metadata, claimed=())
    return SecretStorePlan(
        spec=spec,
        settings=parse_settings(kind, metadata),
        timeout=store.init_timeout,
        refresh_interval=parse_settings(RefreshSettings, metadata).interval,
        credentials=_worth_hiding(
            *secret_texts(kind, metadata), *(metadata[name] for name in store.secret_names)
        ),
    )


def claims_actor_store(definition: Definition) -> bool:
    """Also answers for a definition that does not load."""
    return text.is_true(definition.metadata.get("actorstatestore", ""))


def setting_names(spec: StoreSpec) -> SettingNames:
    return SettingNames((spec.settings, CommonSettings), (*spec.inert_fields, *_INERT_FIELDS))


def unknown_names(spec: StoreSpec, names: Iterable[str]) -> dict[str, str | None]:
    """The metadata names that this store type does not read, each with the nearest one that it does."""
    known = setting_names(spec)
    return {name: known.nearest(name) for name in names if name not in known and not spec.passes_on}


def _check_indexes(plan: Plan) -> None:
    needless = {KEY_ORDER} if plan.capabilities.key_ranges else set()
    if not plan.capabilities.indexes and set(plan.common.indexes) - needless:
        raise Misconfigured(f"remove indexes: this {plan.spec.title} store has none, and queries need none")
    if plan.encoding and set(plan.indexes) - {KEY_ORDER}:
        raise Misconfigured(
            f"remove indexes, or declare only {KEY_ORDER}: the values are {plan.encoding}, "
            "so the database cannot read them, and an index would hold their plain text"
        )
    if plan.common.query_indexes and "state.redis" in plan.spec.types:  # no other store of Dapr's reads it
        try:
            parse_query_indexes(plan.common.query_indexes)
        except ValueError as error:
            raise Misconfigured(f"queryIndexes {error}") from None


def _key_prefix(written: str, store_name: str, identity: Identity) -> str:
    """What goes before each key, separator included."""
    strategy = written.lower()
    if strategy == "none":
        return ""
    named = {"appid": identity.app_id, "name": store_name, "namespace": identity.qualified_id}
    prefix = named.get(strategy, strategy)
    if blurs_separator(prefix):
        raise Misconfigured("metadata keyPrefix must not contain || or end with |")
    return prefix + SEPARATOR


def _lock_prefix(written: str, store_name: str, identity: Identity) -> str:
    """Dapr's locks do not know the strategy `namespace`, and take it for a prefix."""
    if written.lower() == "namespace":
        return "lock||namespace||"
    return "lock||" + _key_prefix(written, written_name(store_name), identity)


def _worth_hiding(*secrets: str) -> tuple[str, ...]:
    # Longest first, as one may hold another. Blanking one or two characters would only give them away.
    return tuple(
        sorted({secret.strip() for secret in secrets if len(secret.strip()) > 2}, key=len, reverse=True)
    )


def _fill_placeholders(value: str, identity: Identity) -> str:
    def fill(match: re.Match[str]) -> str:
        if match[1] == "podName" and not identity.pod_name:
            raise Misconfigured("the placeholder {podName} needs the environment variable POD_NAME")
        return {
            "uuid": str(uuid.uuid4()),
            "podName": identity.pod_name,
            "appID": identity.app_id,
            "namespace": f"{identity.namespace}.{identity.app_id}",
        }[match[1]]

    return _PLACEHOLDER.sub(fill, value)
