"""What is known about a store type without importing its client."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from statecar import extras
from statecar.stores.base import Driver


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Every store has ETags and create-only. The service refuses whatever is not declared here."""

    transactions: bool
    ttl: bool
    strong: bool = True
    scan: bool = True
    in_process: bool = False
    """The data is in this sidecar's memory: no other sidecar shares it, and it ends with the process."""
    scan_repeats: bool = False
    """A listing may show a key more than once."""
    key_ranges: bool = False
    """The driver has `scan_range`, with no index declared."""
    indexes: bool = False
    """The driver has `build_index` and `drop_index`. Without it, a Component with `indexes` is refused."""
    checks: bool = False
    """The driver's `transact` takes a write that is `check_only`."""
    max_operations: int | None = None
    max_key_bytes: int | None = None
    """Of the stored key, prefix included."""
    max_value_bytes: int | None = None
    etag_gaps: frozenset[Literal["same-value", "recreate", "restart"]] = frozenset()
    """Cases in which an old ETag can match again."""


@dataclass(frozen=True, kw_only=True)
class StoreSpec:
    title: str
    types: tuple[str, ...]
    """Lower-case, with the `state.` prefix; the first is the main name."""
    version: str = "v1"
    settings: type[Any]
    """A dataclass whose fields come from `statecar.stores.settings.setting`."""
    driver: str
    """`module:Class`, imported on first use."""
    capabilities: Capabilities
    tested_against: str
    extra: str = ""
    """The extra that installs the client library."""
    switched_extras: tuple[tuple[str, str], ...] = ()
    """Each metadata switch that needs an extra, with that extra."""
    in_dapr: bool = True
    inert_fields: tuple[str, ...] = ()
    """Dapr's tuning fields that are accepted and have no effect."""
    narrow: Callable[[Any, Capabilities], Capabilities] = field(default=lambda _settings, declared: declared)
    """The capabilities under given settings."""
    validate: Callable[[Mapping[str, str]], None] = field(default=lambda _metadata: None)
    """Extra checks on the whole metadata, whose names are lower-cased. Raises `Misconfigured`."""
    passes_on: Callable[[str, Mapping[str, str]], Any] | None = None
    """For a store that reads its own metadata: makes the settings from the Component's name and its items."""

    @property
    def holds_only_locks(self) -> bool:
        return self.types[0].startswith("lock.")

    def load_driver(self) -> type[Driver[Any]]:
        try:
            driver: type[Driver[Any]] = pkgutil.resolve_name(self.driver)
        except ModuleNotFoundError as error:
            if not self.extra:
                raise
            raise extras.missing(self.types[0], self.extra, error.name) from None
        return driver
