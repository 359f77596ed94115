"""A client for a Statecar sidecar. `Store` blocks, and `AsyncStore` has the same calls for asyncio."""

from statecar_client._blocking import Store
from statecar_client._errors import (
    BadRequest,
    Conflict,
    IdempotencyKeyReused,
    LockBusy,
    LockLost,
    LockNotHeld,
    OutcomeUnknown,
    OutOfBounds,
    PatchFailed,
    StatecarError,
    StoreFailure,
    Unavailable,
)
from statecar_client._locks import Lock
from statecar_client._operations import Check, Delete, Increment, Operation, Patch, Save
from statecar_client._store import AsyncStore
from statecar_client._values import Entry
from statecar_client._watch import Event

__all__ = [
    "AsyncStore",
    "BadRequest",
    "Check",
    "Conflict",
    "Delete",
    "Entry",
    "Event",
    "IdempotencyKeyReused",
    "Increment",
    "Lock",
    "LockBusy",
    "LockLost",
    "LockNotHeld",
    "Operation",
    "OutOfBounds",
    "OutcomeUnknown",
    "Patch",
    "PatchFailed",
    "Save",
    "StatecarError",
    "Store",
    "StoreFailure",
    "Unavailable",
]
