"""Receipts, by which a request with an idempotency key applies once.

A receipt is created in the same transaction as the request's writes, so only one attempt can ever succeed.
A bulk write needs one for each item, and a sharded store needs it in the shard of the keys. Then the
idempotency key's own name holds a claim, which says which request the key is for, and where its receipts are.
"""

import hashlib
from collections.abc import Sequence

import msgspec

from statecar.errors import BadRequest, Conflict, NotSupported, Refused, StateError
from statecar.service.updates.decision import Operation
from statecar.service.updates.edits import EditFailed, OutOfBounds
from statecar.service.updates.own_keys import OwnKey
from statecar.state.changes import is_conditional, metadata_value
from statecar.state.keys import Space
from statecar.state.store import Shard, Store
from statecar.text import quote

MAX_KEY_BYTES = 255
MAX_REPLY_BYTES = 256 * 1024
KEPT_REFUSALS = (Conflict, EditFailed, OutOfBounds)
"""These depend on the data, so a repeat could otherwise succeed after its caller was told that it failed."""


class KeyReused(Refused):
    reason = "IDEMPOTENCY_KEY_REUSED"


class Receipt(msgspec.Struct, omit_defaults=True):
    request: str
    """A digest."""
    shards: dict[int, Shard] | None = None
    """Only in a claim: by item, for those that need one."""
    refusal: tuple[str, str] | None = None
    """Its reason and message."""
    shown: list[bytes | None] = []
    saved: str = ""
    """A digest of the saved value, for as long as its ETag is still to be filled in."""
    etag: str | None = None

    def raise_refusal(self) -> None:
        if self.refusal:
            reason, message = self.refusal
            error: StateError = next(kind for kind in KEPT_REFUSALS if kind.reason == reason)()
            error.args = (message,)
            raise error


class Receipts:
    """Those of one request. Each of its `steps` is atomic, and has one."""

    def __init__(self, key: str, steps: Sequence[Sequence[Operation]], space: Space) -> None:
        if len(key.encode()) > MAX_KEY_BYTES:
            raise BadRequest(f"the idempotency key is over the limit of {MAX_KEY_BYTES} bytes")
        self.name = "receipt-" + digest(key.encode())
        self.request = digest(msgspec.json.encode([space.path, [list(map(_gist, step)) for step in steps]]))
        self._key, self._steps, self._space = key, steps, space
        self._shards: dict[int, Shard] | None = None

    async def read(self, store: Store, step: int) -> OwnKey[Receipt] | None:
        """None if another sidecar came between. Raises `KeyReused`."""
        plan = store.plan
        if not (plan.capabilities.transactions and plan.capabilities.ttl):
            raise NotSupported(
                f"an idempotency key needs transactions and TTL, and this {plan.spec.title} store lacks one"
            )
        if self._shards is None:
            home = self._checked(await OwnKey.read(store, self.name, Receipt))
            if found := home.value():
                shards = found.shards
            elif (shards := self._shards_in(store)) is not None:
                try:
                    await store.write(home.swap(Receipt(self.request, shards), ttl=plan.common.receipt_ttl))
                except Conflict:
                    return None
            if shards is None:
                return home
            self._shards = shards
        shard = self._shards.get(step, Shard())
        name = f"{self.name}-{step}{shard.key_suffix}"
        return self._checked(await OwnKey.read(store, name, Receipt, shard.partition))

    def _shards_in(self, store: Store) -> dict[int, Shard] | None:
        """None if the request needs no claim."""
        found = (store.shard_of(step[0].asked(store, self._space)) for step in self._steps)
        shards = {number: shard for number, shard in enumerate(found) if shard}
        return shards if shards or len(self._steps) > 1 else None

    def _checked(self, key: OwnKey[Receipt]) -> OwnKey[Receipt]:
        if (found := key.value()) and found.request != self.request:
            raise KeyReused(f"the idempotency key {quote(self._key)} was used for another request")
        return key


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _gist(operation: Operation) -> list[object]:
    """What it does to the data, whichever protocol carried it. A repeat may hold another grant of a lock."""
    change, condition = operation.change, operation.condition
    versions = (condition.among, condition.not_among) if condition else ()
    return [
        change.key,
        None if change.value is None else digest(change.value),
        operation.edit and digest(operation.edit.text),
        operation.only_checks,
        is_conditional(change) and (change.etag or True),
        [each and (sorted(each.etags), each.is_any) for each in versions],
        metadata_value(change.metadata, "ttlinseconds").strip(),
        change.metadata.get("partitionKey", ""),
    ]
