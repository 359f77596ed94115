"""The Configuration in force: which calls are allowed, which Components load, and what is reported."""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from statecar.components.definitions.configuration import (
    PROTOCOLS,
    Api,
    Configuration,
    only_daprd_can_apply,
    parse_configuration,
)
from statecar.components.definitions.configuration_file import read_configuration_spec
from statecar.components.definitions.model import Definition, NamedConfiguration, Snapshot, StoreReport
from statecar.components.registry import Registry
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.process.config import Config
from statecar.telemetry.tracing import Tracer
from statecar.text import quote

log = logging.getLogger(__name__)

_STATE_APIS = (Api.STATE, Api.QUERY, Api.ACTORS, Api.LOCK, Api.UNLOCK)


class ApiDenied(StateError):
    reason = "API_DENIED"


class NoConfiguration(Misconfigured):
    reason = "CONFIGURATION_INVALID"


class Policy:
    """Stands between a source and the registry, as the source's `Sink`."""

    def __init__(self, config: Config, registry: Registry, tracer: Tracer) -> None:
        """Raises `Misconfigured`."""
        self._config, self._registry, self._tracer = config, registry, tracer
        self._named: NamedConfiguration | None = None
        self._denied_stores: set[str] = set()
        if config.configuration:
            self._load_file(config.configuration)
        else:
            self._adopt(Configuration())
        self._has_good_one = False
        if config.configuration_name:
            self._refuse(
                Unavailable(f"the Configuration {quote(config.configuration_name)} has not been received yet")
            )

    def check(self, protocol: str, apis: Iterable[Api]) -> None:
        """Callers on the hot path skip this unless `restricts` is set."""
        for api in apis:
            if self.problem and api in _STATE_APIS:
                raise type(self.problem)(str(self.problem))
            if (protocol, api) in self.configuration.denied_apis:
                name, version = api.value
                raise ApiDenied(
                    self._closed
                    or f"the Configuration's spec.api does not allow {name} {version} over {protocol}"
                )

    def apply(self, snapshot: Snapshot) -> None:
        if snapshot.configuration and snapshot.configuration != self._named:
            self._named = snapshot.configuration
            self._load(snapshot.configuration)
        if self.problem:  # it may deny any of them
            snapshot = replace(snapshot, stores=[])
        denied = {each.wanted.name for each in snapshot.stores if self.denies(each.wanted)}
        for name in denied - self._denied_stores:
            log.warning("store %s: not served, as spec.components.deny lists its type", quote(name))
        self._denied_stores = denied
        stores = [
            replace(each, last_good=None) if self.denies(each.last_good) else each
            for each in snapshot.stores
            if each.wanted.name not in denied
        ]
        # A last good definition of a denied type would otherwise go on serving.
        slots = self._registry.slots.values()
        if stale := {slot.name for slot in slots if self.denies(slot.served)}:
            kept = [each for each in stores if each.wanted.name not in stale]
            self._registry.apply(replace(snapshot, stores=kept))
        self._registry.apply(replace(snapshot, stores=stores))

    def reports(self) -> list[StoreReport]:
        return self._registry.reports()

    async def reports_changed(self, seen: list[StoreReport]) -> list[StoreReport]:
        return await self._registry.reports_changed(seen)

    def denies(self, definition: Definition | None) -> bool:
        return bool(definition and self.configuration.denies_component(definition.type, definition.version))

    def _load_file(self, path: Path) -> None:
        spec, behind_dapr = read_configuration_spec(path), bool(self._config.pluggable_socket)
        try:
            self._adopt(parse_configuration(spec, behind_dapr=behind_dapr))
        except Misconfigured as error:
            if not (behind_dapr and only_daprd_can_apply(spec)):
                raise Misconfigured(f"cannot read --config {path}: {error}") from None
            self._leave_to_daprd(f"only daprd can apply --config, so call through daprd: {error}")

    def _load(self, named: NamedConfiguration) -> None:
        title = f"the Configuration {quote(named.name)}"
        try:
            if named.spec is None:
                raise Misconfigured("it is not in this namespace: apply it, or remove the config annotation")
            configuration = parse_configuration(named.spec, behind_dapr=bool(self._config.pluggable_socket))
        except Misconfigured as error:
            if self._config.pluggable_socket and named.spec is not None:
                self._leave_to_daprd(f"only daprd can apply {title}, so call through daprd: {error}")
                return
            outcome = "the last good one stays in force" if self._has_good_one else "state calls are refused"
            log.error("%s cannot be used, so %s: %s", title, outcome, error)
            if not self._has_good_one:
                self._refuse(NoConfiguration(f"{title} cannot be used: {error}"))
        else:
            self._adopt(configuration)
            self._has_good_one = True
            log.info("%s is in force", title)

    def _leave_to_daprd(self, reason: str) -> None:
        """The socket goes on serving, as daprd guards those calls. Nothing could guard the ports."""
        log.warning("%s", reason)
        self._adopt(Configuration(denied_apis=frozenset(itertools.product(PROTOCOLS, Api))))
        self._closed = reason

    def _adopt(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self._closed = ""
        self.problem: StateError | None = None
        """Why there is no Configuration to go by."""
        self.restricts = bool(configuration.denied_apis)
        self.logs_calls = self._config.api_logging or configuration.api_logging
        self._tracer.configure(configuration.tracing)
        for warning in configuration.warnings:
            log.warning("Configuration: %s", warning)

    def _refuse(self, problem: StateError) -> None:
        self.problem, self.restricts = problem, True
