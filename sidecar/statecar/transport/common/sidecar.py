"""The running sidecar, as a transport sees it."""

import asyncio
import contextlib
import hmac
import os
from typing import Any

from statecar import __version__
from statecar.components.definitions.component import written_name
from statecar.components.read_only import ReadOnlyFlags
from statecar.components.registry import Registry
from statecar.components.slot import Slot
from statecar.errors import BadRequest, StateError, TooLarge
from statecar.process.config import Config
from statecar.service.keyspace.watch import Watches
from statecar.service.operations import StateService
from statecar.service.updates.locks import Locks
from statecar.state.budget import Claim, Use
from statecar.telemetry.tracing import Tracer
from statecar.text import is_true
from statecar.transport.common.policy import Policy
from statecar.transport.common.reporting import Reporter

MAX_ATTRIBUTE_BYTES = 2**20


class Sidecar:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.registry = Registry(
            config.identity, ReadOnlyFlags(every_store=config.read_only, stores=config.read_only_stores)
        )
        self.service = StateService(self.registry, config.max_body_bytes)
        self.updater = self.service.updater
        self.locks = Locks(self.registry, self.updater.attempts)
        self.watches = Watches(self.service)
        self.app_is_up = config.app_port is None
        self.stopping = asyncio.Event()
        """Set by a signal or the shutdown call."""
        self.draining = asyncio.Event()
        """Set when the servers are to finish the calls in flight and take no more."""
        self.tracer = Tracer(config.identity.app_id)
        self.policy = Policy(config, self.registry, self.tracer)
        self.reporter = Reporter(self.registry, self.tracer, config.slow_call_seconds)
        self._token = config.api_token.encode()
        self._attributes: dict[str, str] = {}

    def accepts_token(self, token: bytes) -> bool:
        return not self._token or hmac.compare_digest(token, self._token)

    def claim(self, use: Use, store: str | None) -> Claim:
        """`store` is as the caller named it, or None for actor state. Unknown names have one share."""
        if store is None:
            with contextlib.suppress(StateError):
                store = self.registry.actor_store()
        return self.registry.budget.claim(use, store if store and store in self.registry.slots else "")

    def shut_down(self, force: str) -> None:
        """`force` is the header `dapr-force-shutdown`."""
        if is_true(force):
            os._exit(1)
        self.stopping.set()

    def set_attribute(self, name: str, value: str) -> None:
        if not name:
            raise BadRequest("the attribute needs a name")
        attributes = self._attributes | {name: value}
        if sum(len(name) + len(value) + 64 for name, value in attributes.items()) > MAX_ATTRIBUTE_BYTES:
            raise TooLarge(
                f"the metadata attributes would be over their limit of {MAX_ATTRIBUTE_BYTES} bytes"
            )
        self._attributes = attributes

    def metadata(self) -> dict[str, Any]:
        """Dapr's metadata reply, in its JSON spelling."""
        components = [_component(slot) for slot in self.registry.slots.values() if slot.serving]
        connection = {"protocol": "http", "channelAddress": self.config.app_address}
        return {
            "id": self.config.identity.app_id,
            "runtimeVersion": __version__,
            **({"components": components} if components else {}),
            "extended": self._attributes | {"daprRuntimeVersion": __version__, "runtime": "statecar"},
            "appConnectionProperties": connection
            | ({"port": self.config.app_port} if self.config.app_port else {}),
            "actorRuntime": {"runtimeStatus": "DISABLED", "hostReady": False},
        }


def _component(slot: Slot) -> dict[str, Any]:
    assert slot.serving
    assert slot.served
    definition, can = slot.served, slot.serving.plan.capabilities
    if slot.serving.plan.spec.holds_only_locks:
        named = {
            "name": written_name(definition.name),
            "type": definition.type,
            "version": definition.version,
        }
        return {**named, "capabilities": ["READ_ONLY"]} if slot.read_only else named
    capabilities = {
        "ETAG": True,
        "TRANSACTIONAL": can.transactions,
        "TTL": can.ttl,
        "QUERY_API": can.scan,
        "ACTOR": can.transactions,
        "READ_ONLY": bool(slot.read_only),
        **{f"ETAG_GAP_{gap.upper().replace('-', '_')}": True for gap in sorted(can.etag_gaps)},
    }
    return {
        "name": definition.name,
        "type": definition.type,
        "version": definition.version,
        "capabilities": [name for name, held in capabilities.items() if held],
    }
