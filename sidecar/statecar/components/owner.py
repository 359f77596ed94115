"""What a slot and its parts know of the registry."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol

from statecar.components.definitions.identity import Identity
from statecar.components.read_only import ReadOnlyFlags
from statecar.state.budget import Budget
from statecar.telemetry.metrics import Metrics


class Owner(Protocol):
    identity: Identity
    metrics: Metrics
    budget: Budget
    read_only: ReadOnlyFlags
    move_targets: set[str]

    @property
    def slots(self) -> Mapping[str, object]: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...

    def slot_changed(self) -> None: ...
