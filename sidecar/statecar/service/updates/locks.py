"""Locks: keys that expire and name their holder. Every change to one is a strong compare-and-swap.

A grant reads a counter, writes the lock with a larger token, and then swaps the counter to that token. The
swap fails if another grant has finished meanwhile, so tokens grow with no transaction and no trusted clock.
"""

import asyncio
import enum
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import monotonic, time, time_ns
from weakref import WeakValueDictionary

from statecar import text
from statecar.components.definitions.component import lock_store_name
from statecar.components.registry import Registry
from statecar.errors import (
    BadRequest,
    Conflict,
    NotSupported,
    OutcomeUnknown,
    Overloaded,
    Refused,
    StateError,
    StoreNotFound,
    Unavailable,
    UnreadableValue,
)
from statecar.service.updates.attempts import Attempt, Attempts
from statecar.service.updates.own_keys import OwnKey
from statecar.state.changes import metadata_value
from statecar.state.keys import check_key, check_length
from statecar.state.plan import MAX_TTL
from statecar.state.store import Store, Write
from statecar.stores.locks import LOCK_NAME, Holder
from statecar.telemetry.tally import tally

MAX_WAIT_SECONDS = 60
MAX_WAITERS = 1024
_COUNTERS = 64
"""A resource must always have the same one, so this can never change."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1


class LockNotHeld(Refused):
    reason = "LOCK_NOT_HELD"


class LockStoreNotFound(StoreNotFound):
    reason = "ERR_LOCK_STORE_NOT_FOUND"


class Status(enum.IntEnum):
    """Dapr's numbers."""

    DONE = 0
    NO_SUCH_LOCK = 1
    ANOTHERS = 2


@dataclass(frozen=True)
class Lock:
    resource: str
    owner: str
    partition: str = ""

    def __post_init__(self) -> None:
        check_length(self.resource, "resourceId")
        check_key(self.resource)
        check_length(self.owner, "lockOwner")

    @property
    def name(self) -> str:
        return LOCK_NAME + self.resource

    async def read(self, store: Store) -> OwnKey[Holder]:
        if not (store.plan.capabilities.ttl and store.plan.capabilities.strong):
            title = store.plan.spec.title
            raise NotSupported(f"a lock needs TTL and strong consistency, and this {title} store lacks one")
        return await OwnKey.read(store, self.name, Holder, self.partition)


@dataclass(frozen=True)
class Guard(Lock):
    """A lock that a write needs."""

    token: int | None = None

    @classmethod
    def all_in(cls, metadatas: Iterable[Mapping[str, str]]) -> list["Guard"]:
        guards: dict[str, Guard] = {}
        for metadata in filter(None, metadatas):
            resource, owner, token = (
                metadata_value(metadata, name) for name in ("lockresourceid", "lockowner", "lockfencingtoken")
            )
            if not (resource or owner or token):
                continue
            if not (resource and owner):
                raise BadRequest("a write that needs a lock takes both lockResourceId and lockOwner")
            try:
                number = text.integer(token) if token else None
            except ValueError as error:
                raise BadRequest(f"lockFencingToken {error}") from None
            guard = cls(resource, owner, metadata.get("partitionKey", ""), number)
            if guards.setdefault(resource, guard) != guard:
                raise BadRequest(f"the operations name the lock {text.quote(resource)} in different ways")
        return list(guards.values())

    async def check(self, key: OwnKey[Holder]) -> Write:
        """A write that leaves the lock as it is, and conflicts if it has changed or expired."""
        can, title = key.store.plan.capabilities, key.store.plan.spec.title
        if not can.transactions:
            raise NotSupported(f"this {title} store has no transactions, so no write can depend on a lock")
        holder = key.value()
        is_held = holder and holder.owner == self.owner and self.token in (None, holder.token)
        if is_held and key.record and not can.checks:
            # It must be written again, which must not make it last longer. A TTL is at least a second.
            if not key.record.expires_at:
                raise NotSupported(f"this {title} store reports no expiry, so no write can depend on a lock")
            is_held = int(key.record.expires_at) > time()
        if not is_held:
            await key.store.confirm_writes(None)
            raise LockNotHeld(f"the lock {text.quote(self.resource)} is not held; nothing was written")
        write = key.swap(None if can.checks else holder, strong=True)
        write.check_only = can.checks
        return write


class Locks:
    def __init__(self, registry: Registry, attempts: Attempts) -> None:
        self._registry, self._attempts = registry, attempts
        self._queues: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._waiters: Counter[str] = Counter()

    async def take(
        self, name: str, lock: Lock, expiry: int, wait: float = 0, stop: asyncio.Event | None = None
    ) -> int:
        """The fencing token, or 0 if the lock is still held after `wait` seconds. `stop` ends the wait."""
        _check_expiry(expiry)
        if not 0 <= wait <= MAX_WAIT_SECONDS:
            raise BadRequest(f"waitInSeconds must be from 0 to the limit of {MAX_WAIT_SECONDS}")
        name, deadline = self._store_name(name), monotonic() + wait
        if (token := await self._try(name, lock, expiry)) or not wait:
            return token
        if self._waiters[name] >= MAX_WAITERS:
            raise Overloaded(f"{MAX_WAITERS} calls are already waiting for locks; nothing was written")
        # Only the first of this sidecar's waiters asks the store.
        queue = self._queues.setdefault((name, lock.resource), asyncio.Lock())
        self._waiters[name] += 1
        waiting_since = monotonic()
        try:
            try:
                async with asyncio.timeout(deadline - monotonic()):
                    await queue.acquire()
            except TimeoutError:
                return 0
            try:
                pause = _FIRST_PAUSE
                while not token and (left := deadline - monotonic()) > 0:
                    if stop and stop.is_set():
                        raise Unavailable("the sidecar is shutting down; the lock was not taken")
                    await asyncio.sleep(min(pause, left))
                    token, pause = await self._try(name, lock, expiry), min(2 * pause, _LONGEST_PAUSE)
                return token
            finally:
                queue.release()
        finally:
            self._waiters[name] -= 1
            tally().asked_wait = max(min(monotonic(), deadline) - waiting_since, 0.0)

    async def renew(self, name: str, lock: Lock, expiry: int) -> Status:
        _check_expiry(expiry)
        return await self._attempts.settle(
            self._store_name(name), "renew", _change(lock, expiry), [lock.name]
        )

    async def release(self, name: str, lock: Lock) -> Status:
        return await self._attempts.settle(self._store_name(name), "unlock", _change(lock, None), [lock.name])

    async def _try(self, name: str, lock: Lock, expiry: int) -> int:
        grant = _Grant(lock, expiry)
        return await self._attempts.settle(name, "lock", grant.attempt, [grant.counter])

    def _store_name(self, name: str) -> str:
        if (beside_state := lock_store_name(name)) in self._registry.slots:
            return beside_state
        try:
            self._registry.slot(name)
        except StoreNotFound:
            raise LockStoreNotFound(
                f"lock store {text.quote(name)} not found: name a lock.redis Component or a state store"
            ) from None
        return name


class _Grant:
    def __init__(self, lock: Lock, expiry: int) -> None:
        self.counter = f"tokens-{zlib.crc32(lock.resource.encode()) % _COUNTERS}"
        self._lock, self._expiry = lock, expiry
        self._sent: list[int] = []
        """The tokens with which it has, or may have, written the lock."""

    async def attempt(self, store: Store) -> int | None:
        try:
            return await self._attempt(store)
        except Conflict:
            return None
        except StateError as error:
            if self._sent and not isinstance(error, OutcomeUnknown):
                raise OutcomeUnknown(f"the lock may have been taken, but then: {error}") from None
            raise

    async def _attempt(self, store: Store) -> int:
        key = await self._lock.read(store)
        if (holder := key.value()) and not self._wrote(holder):
            await store.confirm_writes(None)
            return 0
        counter = await OwnKey.read(store, self.counter, int)
        try:
            last = counter.value() or 0
        except UnreadableValue:  # its encryption key was retired; no call could ever delete it
            last = 0
        # The clock matters only once the store has lost the counter.
        token = max(last + 1, time_ns() // 1000)
        write = key.swap(Holder(self._lock.owner, token), ttl=self._expiry, strong=True)
        self._sent.append(token)
        try:
            await store.write(write)
        except (Conflict, Unavailable, BadRequest):
            self._sent.pop()
            raise
        await store.write(counter.swap(token, strong=True))
        return token

    def _wrote(self, holder: Holder) -> bool:
        return bool(self._sent) and holder.owner == self._lock.owner and holder.token in (0, *self._sent)


def _change(lock: Lock, expiry: int | None) -> Attempt[Status]:
    """Renews the lock or, with no expiry, releases it."""
    may_have_released = False

    async def attempt(store: Store) -> Status | None:
        nonlocal may_have_released
        key = await lock.read(store)
        if not (holder := key.value()) or holder.owner != lock.owner:
            await store.confirm_writes("strong" if may_have_released else None)
            return Status.DONE if may_have_released else Status.ANOTHERS if holder else Status.NO_SUCH_LOCK
        before, may_have_released = may_have_released, expiry is None
        try:
            await store.write(key.swap(holder if expiry else None, ttl=expiry, strong=True))
        except Conflict:
            may_have_released = before
            return None
        except Unavailable:
            may_have_released = before
            raise
        return Status.DONE

    return attempt


def _check_expiry(seconds: int) -> None:
    if not 0 < seconds <= MAX_TTL:
        raise BadRequest(f"expiryInSeconds must be from 1 to {MAX_TTL}")
