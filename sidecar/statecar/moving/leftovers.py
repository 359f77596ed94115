"""What a move leaves in a place: the old data in its source or, if it is cancelled, a partial copy.

A later move may replace that, but not what another program has written there since. So the mover seals the
place with a checksum, in its fence, which the next mover checks before it writes.
"""

import asyncio
import hashlib
import math

import msgspec
from msgspec.structs import replace

from statecar.moving.fence import Fence, fence_key
from statecar.moving.sides import Blocked, Side, claims_of
from statecar.state.keys import Space
from statecar.state.move_record import Move
from statecar.state.reads import Record
from statecar.state.store import Store

_PAGE_KEYS = 200


async def seal(place: Store, move: Move, rate: int) -> None:
    """Raises `Conflict` if another move has come to the place meanwhile."""
    key = fence_key(place)
    fence, etag = await key.read_with_etag()
    record = await place.record.read()
    place.hide_placeholders(fence.doubts)
    if record.arrival:
        is_left = fence.move == move.id and not record.arrival.complete
    else:
        is_left = bool(record.move and record.move.moved and record.move.id == move.id)
    if is_left:
        sums = {claim: await _checksum(place, space, rate) for claim, space in claims_of(move).items()}
        await key.swap(replace(fence, seal=sums), etag)


async def check_seal(target: Store, fence: Fence, move: Move, rate: int) -> None:
    if target.plan.common.delete_by_prefix:
        return
    if fence.doubts:
        target.hide_placeholders(fence.doubts)
    for claim, space in claims_of(move).items():
        if claim in fence.seal and await _checksum(target, space, rate) not in ("", fence.seal[claim]):
            raise Blocked(
                f"the target's data under {target.root(space)!r} has changed since this app left it, so it "
                "may be another program's: choose another place or, to replace it, add allowDeleteByPrefix: "
                '"true" to the target'
            )


async def _checksum(place: Store, space: Space, rate: int) -> str:
    """Of the keys that do not expire, in any order. Empty if there are none."""
    side, total, cursor = Side(place), 0, None
    while True:
        names, cursor = await side.page(space, cursor, _PAGE_KEYS)
        async for batch in side.read(names, as_stored=True):
            for name, found in batch:
                if isinstance(found, Record) and not found.expires_at:
                    digest = hashlib.sha256(msgspec.json.encode(name))
                    digest.update(found.value)
                    total += int.from_bytes(digest.digest()[:16])
                elif isinstance(found, Exception) and found.is_transient:
                    raise found
        if cursor is None:
            return f"{total:x}" if total else ""
        await asyncio.sleep(len(names) / (rate or math.inf))
