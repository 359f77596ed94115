"""What a store's tests supply, and a small client over the real state service."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Snapshot
from statecar.components.registry import Registry
from statecar.errors import StateError
from statecar.service.operations import StateService
from statecar.state.changes import Change
from statecar.state.reads import ReadOptions
from statecar.state.store import Store
from statecar.stores import catalog
from statecar.stores.base import Driver, Record

STORE = "store"


@dataclass(frozen=True, kw_only=True)
class Harness:
    """A running database. Tests share it, and each uses its own app id and keys."""

    type: str
    version: str = "v1"
    metadata: Mapping[str, str] = field(default_factory=dict)
    """As in the Component."""
    request_metadata: Mapping[str, str] = field(default_factory=dict)
    """Sent with every call, such as a partition key."""
    stop: Callable[[], None] | None = None
    start: Callable[[], None] | None = None
    """With `stop`, for the outage tests: brings the server back at the same address, and waits for it."""
    survives_restart: bool = True
    shared: bool = True
    """Whether a second sidecar sees the same data."""
    expiry_slack: float = 2.0
    """Seconds by which the database may expire a key late."""

    def definition(self, **metadata: str) -> Definition:
        written = {**self.metadata, **metadata}
        return Definition(
            name=STORE,
            type=self.type,
            version=self.version,
            metadata={name.lower(): value for name, value in written.items()},
            spellings={} if catalog.is_built_in(self.type) else {name.lower(): name for name in written},
            init_timeout=60,
        )


class Client:
    """One sidecar, without a transport. Values are JSON text unless `is_json` says otherwise."""

    def __init__(self, registry: Registry, metadata: Mapping[str, str]) -> None:
        self.registry = registry
        self.service = StateService(registry)
        self.metadata = metadata

    @property
    def store(self) -> Store:
        store = self.registry.slot(STORE).serving
        assert store is not None
        return store

    @property
    def driver(self) -> Driver[Any]:
        return self.store._driver  # noqa: SLF001  # a driver's own tests reach past the store

    def change(
        self,
        key: str,
        value: bytes | None,
        *,
        ttl: int | None = None,
        is_json: bool | None = True,
        **options: Any,
    ) -> Change:
        metadata = {**self.metadata, **({} if ttl is None else {"ttlInSeconds": str(ttl)})}
        return Change(key, value, is_json and value is not None, metadata=metadata, **options)

    async def get(self, key: str, consistency: str | None = None) -> Record | None:
        """Strong where the store has it, so that a test never fails on a stale read."""
        consistency = consistency or ("strong" if self.store.plan.capabilities.strong else None)
        return await self.service.get(STORE, key, ReadOptions(consistency, self.metadata))

    async def value(self, key: str) -> bytes | None:
        record = await self.get(key)
        return record.value if record else None

    async def save(self, key: str, value: bytes, **options: Any) -> str:
        (etag,) = await self.service.write(STORE, [self.change(key, value, **options)])
        assert etag
        return etag

    async def delete(self, key: str, **options: Any) -> None:
        await self.service.write(STORE, [self.change(key, None, **options)])

    async def transact(self, *changes: Change) -> None:
        await self.service.transact(STORE, changes)


@asynccontextmanager
async def open_client(harness: Harness, app_id: str, **metadata: str) -> AsyncIterator[Client]:
    """Raises the load's error if the store does not open."""
    registry = Registry(Identity(app_id))
    try:
        registry.apply(Snapshot([Assignment(harness.definition(**metadata))]))
        await registry.ready.wait()
        if error := registry.slot(STORE).error:
            raise error
        yield Client(registry, harness.request_metadata)
    finally:
        await registry.close()


async def eventually(condition: Callable[[], Awaitable[object]], seconds: float = 60) -> None:
    """Poll until the condition is true; a `StateError` counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if await condition():
                return
            assert time.monotonic() < deadline, f"not true within {seconds}s"
        except StateError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)
