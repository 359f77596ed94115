"""One atomic step: some operations, the locks that they need, and their receipt."""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from statecar.errors import Conflict, OutcomeUnknown, StateError, TooLarge
from statecar.service.updates.decision import Decision, Operation, decide
from statecar.service.updates.locks import Guard
from statecar.service.updates.own_keys import OwnKey
from statecar.service.updates.receipts import KEPT_REFUSALS, MAX_REPLY_BYTES, Receipt, Receipts, digest
from statecar.state.budget import Use
from statecar.state.changes import Change, is_strong
from statecar.state.keys import OUTBOX, PLAIN, Space
from statecar.state.reads import ReadOptions
from statecar.state.sameness import same_value
from statecar.state.store import Store, Write

_COPIES_WHILE_WRITING = 3


@dataclass
class Outcome:
    shown: list[bytes | None]
    """For each operation that is an edit, what its reply shows."""
    etag: str | None = None
    """Of a save or an edit that is not part of a transaction."""


@dataclass
class Step:
    operations: Sequence[Operation]
    max_value_bytes: int
    space: Space = PLAIN
    is_transaction: bool = False
    markers: Sequence[Change] | None = None
    """As for `Store.transact`."""
    receipts: Receipts | None = None
    number: int = 0
    """Among the steps of its request."""
    guards: Sequence[Guard] = field(init=False)

    def __post_init__(self) -> None:
        self.guards = Guard.all_in(each.change.metadata for each in self.operations)

    @property
    def contended(self) -> list[str]:
        keys = [self.space.path + each.change.key for each in self.operations if each.reads]
        own = [guard.name for guard in self.guards]
        return keys + own + ([f"{self.receipts.name}-{self.number}"] if self.receipts else [])

    async def attempt(self, store: Store) -> Outcome | None:
        """None if another writer came between."""
        if self.is_transaction:
            count = len(self.operations) + len(self.guards) + bool(self.receipts)
            store.check_transaction(count, self.space, self.markers)
        # Locks first: if one is lost and there is still no receipt, no earlier attempt can land any more.
        locks = [await guard.read(store) for guard in self.guards]
        receipt = None
        if self.receipts:
            if not (receipt := await self.receipts.read(store, self.number)):
                return None
            if receipt.record:
                await store.confirm_writes("strong" if self._is_strong(store) else None, self.space)
                return await self._replay(receipt, self.operations[0].change.value)
        checks = [await guard.check(lock) for guard, lock in zip(self.guards, locks, strict=True)]
        with store.claim(Use.REPLY) as room:
            try:
                decision = await room.fill(
                    lambda: decide(store, self.operations, self.space, self.max_value_bytes),
                    lambda made: _COPIES_WHILE_WRITING * made.edited_bytes,
                )
            except KEPT_REFUSALS as refusal:
                if not receipt:
                    await store.confirm_writes(None)
                    raise
                try:
                    await store.write(self._receipt_write(receipt, refusal=(refusal.reason, str(refusal))))
                except Conflict:
                    return None
                raise
            try:
                return await self._commit(store, decision, checks, receipt)
            except Conflict:
                return None

    async def _commit(
        self, store: Store, decision: Decision, checks: list[Write], receipt: OwnKey[Receipt] | None
    ) -> Outcome:
        outcome, saved = Outcome(decision.shown), None if self.is_transaction else decision.last_value
        if not (self.is_transaction or checks or receipt):
            (write,) = decision.writes
            if write.value is None and write.create_only:
                await store.confirm_writes(self.operations[0].change.consistency)
            else:
                outcome.etag = await store.write(write)
            return outcome
        writes = decision.writes + checks
        writes += [store.prepare(marker, OUTBOX, as_stored=True) for marker in self.markers or ()]
        if receipt:
            if sum(len(each or b"") for each in decision.shown) > MAX_REPLY_BYTES:
                raise TooLarge(f"the reply is over an idempotency key's limit of {MAX_REPLY_BYTES} bytes")
            shown = decision.shown if any(decision.shown) else []
            writes.append(
                self._receipt_write(receipt, shown=shown, saved="" if saved is None else digest(saved))
            )
        await store.transact_prepared(writes)
        if saved is None:
            return outcome
        if not receipt:
            outcome.etag = _never_matching()
            with contextlib.suppress(StateError):  # the write is done, whatever happens now
                outcome.etag = await self._etag_of(store, "", saved)
            return outcome
        try:
            return await self._replay(await _read_again(receipt), saved)
        except StateError as error:
            raise OutcomeUnknown(f"the store took the write, but then: {error}") from None

    def _receipt_write(
        self,
        key: OwnKey[Receipt],
        *,
        refusal: tuple[str, str] | None = None,
        shown: Sequence[bytes | None] = (),
        saved: str = "",
    ) -> Write:
        assert self.receipts
        receipt = Receipt(self.receipts.request, None, refusal, list(shown), saved)
        return key.swap(receipt, ttl=key.store.plan.common.receipt_ttl, strong=self._is_strong(key.store))

    async def _replay(self, key: OwnKey[Receipt], saved: bytes | None) -> Outcome:
        """A transaction tells no ETags, so the first call to get here finds it, and files it for the rest."""
        while (receipt := key.value()) and receipt.saved:
            known = saved or next(iter(receipt.shown), None)
            receipt.etag, receipt.saved = await self._etag_of(key.store, receipt.saved, known), ""
            try:
                await key.store.write(key.swap(receipt, strong=self._is_strong(key.store)))
                break
            except Conflict:
                key = await _read_again(key)
        if not receipt:
            raise OutcomeUnknown("the store has lost the write's receipt")
        receipt.raise_refusal()
        return Outcome(receipt.shown or [None] * len(self.operations), receipt.etag)

    async def _etag_of(self, store: Store, saved_digest: str, saved: bytes | None) -> str:
        """If the value has been replaced already, any ETag that matches nothing is the right one."""
        change = self.operations[0].change
        now = await store.get(change.key, ReadOptions(None, change.metadata, latest=True), self.space)
        if not (now and now.etag):
            return _never_matching()
        is_ours = (saved is not None and same_value(now.value, saved)) or digest(now.value) == saved_digest
        return now.etag if is_ours else _never_matching()

    def _is_strong(self, store: Store) -> bool:
        asked = {each.change.consistency for each in self.operations}
        return bool(self.guards) or any(is_strong(word, store.plan) for word in asked if word)


async def _read_again(key: OwnKey[Receipt]) -> OwnKey[Receipt]:
    return await OwnKey.read(key.store, key.name, Receipt, key.partition)


def _never_matching() -> str:
    return f"replaced-{uuid.uuid4().hex}"
