"""The part of the conformance suite about locks, and the writes that need one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

import pytest

from statecar.errors import NotSupported
from statecar.service.updates.locks import Lock, LockNotHeld, Locks, Status
from statecar.state.changes import Change
from statecar.state.store import Store, Write
from statecar.testing.harness import STORE, Client, eventually
from statecar.testing.suite import Suite, require

_LONG = 600


class Holder:
    """One owner of the resource `r`, calling through one sidecar."""

    def __init__(self, client: Client, owner: str) -> None:
        require(client, "ttl")
        require(client, "strong")
        self._client, self._locks = client, Locks(client.registry, client.service.updater.attempts)
        self._lock = Lock("r", owner, client.metadata.get("partitionKey", ""))

    async def take(self, expiry: int = _LONG, wait: float = 0) -> int:
        return await self._locks.take(STORE, self._lock, expiry, wait)

    async def renew(self, expiry: int = _LONG) -> Status:
        return await self._locks.renew(STORE, self._lock, expiry)

    async def release(self) -> Status:
        return await self._locks.release(STORE, self._lock)

    def guarded(self, key: str, value: bytes | None, token: int | None = None) -> Change:
        change = self._client.change(key, value)
        change.metadata = {**change.metadata, "lockResourceId": "r", "lockOwner": self._lock.owner}
        if token:
            change.metadata = {**change.metadata, "lockFencingToken": str(token)}
        return change

    async def save(self, key: str, value: bytes, token: int | None = None) -> str | None:
        return (await self._client.service.write(STORE, [self.guarded(key, value, token)]))[0]


def before_next_transaction(
    store: Store, monkeypatch: pytest.MonkeyPatch, interlude: Callable[[], Awaitable[object]]
) -> None:
    """As if the sidecar froze between its reads and its write."""
    send = store.transact_prepared

    async def late(writes: Sequence[Write]) -> None:
        monkeypatch.setattr(store, "transact_prepared", send)
        await interlude()
        await send(writes)

    monkeypatch.setattr(store, "transact_prepared", late)


class LockConformance(Suite):
    async def test_a_lock_has_one_holder_or_is_refused(self, client: Client, second: Client) -> None:
        can = client.store.plan.capabilities
        if not (can.ttl and can.strong):
            with pytest.raises(NotSupported, match="a lock needs"):
                await Locks(client.registry, client.service.updater.attempts).take(STORE, Lock("r", "a"), 5)
            return
        holders = [Holder(each, f"owner{n}") for n, each in enumerate((client, second) * 2)]
        tokens = await asyncio.gather(*(holder.take() for holder in holders))
        (winner,) = (holder for holder, token in zip(holders, tokens, strict=True) if token)
        loser = next(holder for holder in holders if holder is not winner)
        assert not await winner.take()
        assert (await loser.renew(), await loser.release()) == (Status.ANOTHERS, Status.ANOTHERS)
        assert (await winner.renew(), await winner.release()) == (Status.DONE, Status.DONE)
        assert (await winner.renew(), await winner.release()) == (Status.NO_SUCH_LOCK, Status.NO_SUCH_LOCK)

    async def test_fencing_tokens_grow_through_release_expiry_and_a_stopped_clock(
        self, client: Client, second: Client, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        ann, bob = Holder(client, "ann"), Holder(second, "bob")
        first = await ann.take()
        monkeypatch.setattr("statecar.service.updates.locks.time_ns", lambda: 0)
        await ann.release()
        after_release = await bob.take(expiry=1)
        after_expiry = await ann.take(wait=60)
        assert 0 < first < after_release < after_expiry < 2**53

    async def test_a_write_that_needs_a_lock_lands_only_while_it_is_held(
        self, client: Client, second: Client, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        ann, ann_elsewhere, bob = Holder(client, "ann"), Holder(second, "ann"), Holder(second, "bob")
        token = await ann.take()
        if not client.store.plan.capabilities.transactions:
            with pytest.raises(NotSupported, match="no write can depend on a lock"):
                await ann.save("k", b"1")
            return
        if second is not client:  # one sidecar's calls take turns
            before_next_transaction(client.store, monkeypatch, ann_elsewhere.renew)
        etag = await ann.save("k", b"1", token)
        await client.save("k", b"2", etag=etag)
        for refused in (bob.save("k", b"3"), ann.save("k", b"3", token + 1)):
            with pytest.raises(LockNotHeld):
                await refused

        async def lose_it() -> None:
            await ann_elsewhere.release()
            assert await bob.take()

        if second is client:
            await lose_it()
        else:
            before_next_transaction(client.store, monkeypatch, lose_it)
        with pytest.raises(LockNotHeld):
            await client.transact(ann.guarded("k", None), client.change("other", b"1"))
        assert (await client.value("k"), await client.value("other")) == (b"2", None)

    async def test_guarded_writes_do_not_keep_a_lock_alive(self, client: Client) -> None:
        require(client, "transactions")
        ann = Holder(client, "ann")
        await ann.take(expiry=2)

        async def is_refused() -> bool:
            try:
                await ann.save("k", b"%d" % time.time_ns())
            except LockNotHeld:
                return True
            await asyncio.sleep(0.3)
            return False

        await eventually(is_refused)
