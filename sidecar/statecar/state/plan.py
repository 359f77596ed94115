"""All that a `Store` needs to know of its Component, parsed and checked."""

import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from statecar import text
from statecar.errors import Misconfigured
from statecar.state.encryption import Cipher
from statecar.state.index_settings import KEY_ORDER, parse_indexes, parse_query_indexes
from statecar.state.keys import is_outbox_marker
from statecar.state.values import Pipeline, parse_compression
from statecar.stores.settings import location, setting
from statecar.stores.spec import Capabilities, StoreSpec

MAX_TTL = 2**31 - 1
BY_ITS_COMPONENT = "its Component has readOnly"
"""Why a store is read-only."""


def parse_ttl(written: str) -> int | None:
    """Seconds to live, or None for no expiry."""
    seconds = text.integer(written)
    if not -1 <= seconds <= MAX_TTL:
        raise ValueError(f"must be from -1 to {MAX_TTL}")
    return seconds if seconds > 0 else None


def _positive(written: str) -> int:
    if (number := text.integer(written)) < 1:
        raise ValueError("must be 1 or more")
    return number


def _receipt_ttl(written: str) -> int:
    if not 60 <= (seconds := text.integer(written)) <= MAX_TTL:  # a receipt must outlast a late write
        raise ValueError(f"must be from 60 to {MAX_TTL}")
    return seconds


def _not_negative(written: str) -> int:
    if (number := text.integer(written)) < 0:
        raise ValueError("must be 0 or more")
    return number


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """The metadata that means the same for every store type."""

    key_prefix: str = setting("keyPrefix", default="appid")
    default_ttl: int | None = setting("ttlInSeconds", default=None, parse=parse_ttl)
    receipt_ttl: int = setting("idempotencyTtlInSeconds", default=86400, parse=_receipt_ttl)
    actor_store: bool = setting("actorStateStore", default=False, parse=text.boolean)
    read_only: bool = setting("readOnly", default=False, parse=text.boolean)
    primary_key: str = setting("primaryEncryptionKey", default="", secret=True)
    secondary_key: str = setting("secondaryEncryptionKey", default="", secret=True)
    read_unencrypted: bool = setting("readUnencrypted", default=False, parse=text.boolean)
    write_unencrypted: bool = setting("writeUnencrypted", default=False, parse=text.boolean)
    compression: tuple[str, ...] = setting("compression", default=(), parse=parse_compression)
    codecs: tuple[str, ...] = setting("valueCodecs", default=(), parse=text.comma_list)
    delete_by_prefix: bool = setting("allowDeleteByPrefix", default=False, parse=text.boolean)
    max_scan_keys: int = setting("maxScanKeys", default=100_000, parse=_positive)
    indexes: tuple[str, ...] = setting("indexes", default=(), parse=parse_indexes)
    query_indexes: str = setting("queryIndexes", default="")
    poll_interval: float = setting("watchPollInterval", default=1.0, parse=text.positive_duration)
    leave_data_behind: bool = setting("leaveDataBehind", default=False, parse=text.boolean)
    move_to: str = setting("moveTo", default="")
    hold_cutover: bool = setting("holdCutover", default=False, parse=text.boolean)
    move_rate: int = setting("moveKeysPerSecond", default=1000, parse=_not_negative)
    allow_ciphertext: bool = setting("allowCiphertext", default=False, parse=text.boolean)
    outbox_pubsub: str = setting("outboxPublishPubsub", default="")
    outbox_topic: str = setting("outboxPublishTopic", default="")

    @property
    def has_outbox(self) -> bool:
        """Dapr would publish each upsert of a transaction."""
        return bool(self.outbox_pubsub and self.outbox_topic)


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    app_id: str
    init_timeout: float
    spec: StoreSpec
    settings: Any
    common: CommonSettings
    capabilities: Capabilities
    prefix: str
    cipher: Cipher | None
    values: Pipeline
    secrets: tuple[str, ...] = field(repr=False)

    def __post_init__(self) -> None:
        title = self.spec.title
        if self.common.actor_store and not self.capabilities.transactions:
            raise Misconfigured(f"remove actorStateStore: it needs transactions, which {title} lacks")
        if self.common.default_ttl and not self.capabilities.ttl:
            raise Misconfigured(f"remove ttlInSeconds: this {title} store cannot expire keys")

    def with_capabilities(self, learned: Mapping[str, Any]) -> "Plan":
        """Raises `Misconfigured` if the Component needs more."""
        return replace(self, capabilities=replace(self.capabilities, **learned)) if learned else self

    @property
    def database(self) -> Hashable:
        return self.spec.types[0], self.spec.version, location(self.settings)

    @property
    def place(self) -> Hashable:
        """Differs between two plans when an edit moves the app's data."""
        return self.database, self.prefix

    @property
    def encrypts_writes(self) -> bool:
        return self.cipher is not None and self.cipher.encrypts_writes

    @property
    def encoding(self) -> str | None:
        """What keeps the database from reading the values, if anything does."""
        if self.cipher:
            return "encrypted"
        return "compressed" if self.common.compression else "encoded" if self.common.codecs else None

    @property
    def indexes(self) -> tuple[str, ...]:
        """As in Dapr, `queryIndexes` has no effect where it cannot be used."""
        declared = dict.fromkeys(self.common.indexes)
        if self.common.query_indexes and not self.encoding:
            with contextlib.suppress(ValueError):
                declared |= dict.fromkeys(parse_query_indexes(self.common.query_indexes))
        if self.capabilities.key_ranges:
            declared.pop(KEY_ORDER, None)
        return tuple(declared) if self.capabilities.indexes else ()

    def is_under(self, root: str, stored_key: str) -> bool:
        """With no key prefix, the markers of daprd's outbox lie among the app's keys, and are not its own."""
        if root:
            return stored_key.startswith(root)
        return not (self.common.has_outbox and is_outbox_marker(stored_key))

    def redact(self, message: str) -> str:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return message
