"""Taking, keeping and releasing a lock."""

import inspect
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from statecar_client._errors import LockBusy, LockLost, StatecarError, Unavailable
from statecar_client._link import Link, pauses

log = logging.getLogger("statecar_client")

_LONGEST_WAIT = 60  # in one request
_DONE = 0


class Lock:
    """Give it to a write as `lock=`, and the write lands only while the lock is held."""

    def __init__(self, resource: str) -> None:
        self.resource = resource
        self.owner = uuid.uuid4().hex
        self.fencing_token = 0
        self.held_until = math.inf
        """By `time.monotonic`."""

    @property
    def lost(self) -> bool:
        """Whether a renewal was refused, or none succeeded in time."""
        return time.monotonic() >= self.held_until


class Holder:
    def __init__(
        self,
        link: Link,
        store: str,
        query: dict[str, str],
        resource: str,
        ttl: int,
        on_lost: Callable[[], object] | None,
    ) -> None:
        self.lock, self._query = Lock(resource), query
        self._link, self._store, self._ttl, self._on_lost = link, store, ttl, on_lost

    async def take(self, wait: float) -> None:
        try:
            await self._wait_for_it(time.monotonic() + wait)
        except BaseException as error:
            if not isinstance(error, StatecarError) or error.may_have_written or self.lock.fencing_token:
                await self.release()  # it may have been granted
            raise

    async def keep(self, stops_within: Callable[[float], Awaitable[bool]]) -> None:
        """Renews until it is told to stop, or the lock is lost."""
        lock, pause = self.lock, self._time_to_renewal()
        while not await stops_within(pause):
            try:
                if not lock.lost and await self._renew(lock.held_until - time.monotonic()):
                    pause = self._time_to_renewal()
                    continue
            except StatecarError as error:
                log.warning("could not renew the lock %r: %s", lock.resource, error)
                pause = min(self._ttl / 10, 1, lock.held_until - time.monotonic())
                continue
            lock.held_until = -math.inf
            if self._on_lost and inspect.isawaitable(telling := self._on_lost()):
                await telling
            return

    async def release(self) -> bool:
        """Returns whether the lock was held to the end."""
        was_held = not self.lock.lost
        try:
            reply = await self._call(f"/v1.0-alpha1/unlock/{self._store}", min(self._ttl, self._link.timeout))
            was_held = was_held and reply["status"] == _DONE
        except StatecarError as error:
            log.warning("could not release the lock %r, which will expire: %s", self.lock.resource, error)
        self.lock.held_until = math.inf if was_held else -math.inf
        return was_held

    def loss(self) -> LockLost:
        return LockLost(f"the lock {self.lock.resource!r} was lost before its block ended")

    async def _wait_for_it(self, give_up: float) -> None:
        for pause in pauses():
            try:
                if await self._try_to_take(max(0, min(give_up - time.monotonic(), _LONGEST_WAIT))):
                    return
                if time.monotonic() >= give_up:
                    raise LockBusy(f"another owner holds the lock {self.lock.resource!r}")
            except Unavailable:
                if self.lock.fencing_token or time.monotonic() >= give_up:
                    raise
                await self._link.sleep(pause)

    async def _try_to_take(self, wait: float) -> bool:
        asked = time.monotonic()
        reply = await self._call(
            f"/v1.0-alpha1/lock/{self._store}",
            wait + self._link.timeout,
            expiryInSeconds=self._ttl,
            waitInSeconds=math.ceil(wait),
        )
        if not reply.get("success"):
            return False
        self.lock.fencing_token = reply["fencingToken"]
        self.lock.held_until = asked + self._ttl
        if self._time_to_renewal() > 0:
            return True
        # It was granted at some time in a long wait, so only a renewal tells how long it lasts.
        self.lock.held_until = math.inf
        return await self._renew(self._link.timeout)

    async def _renew(self, timeout: float) -> bool:
        asked = time.monotonic()
        reply = await self._call(f"/statecar/v1/{self._store}/renew", timeout, expiryInSeconds=self._ttl)
        if reply["status"] != _DONE or self.lock.lost:  # once lost, it stays lost
            return False
        self.lock.held_until = asked + self._ttl
        return True

    def _time_to_renewal(self) -> float:
        return self.lock.held_until - self._ttl * 2 / 3 - time.monotonic()

    async def _call(self, path: str, timeout: float, **fields: int) -> Any:
        body = {"resourceId": self.lock.resource, "lockOwner": self.lock.owner, **fields}
        request = self._link.request("POST", path, self._query, body, timeout=max(timeout, 0.001))
        return (await self._link.call(request, writes=True, may_resend=False)).json()
