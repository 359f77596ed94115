"""A pass over an index: SCAN to give every key its entry, then HSCAN to remove the entries of absent keys."""

import msgspec

from statecar.stores.drivers.redis import scanning
from statecar.stores.drivers.redis.indexes import layout
from statecar.stores.drivers.redis.indexes.columns import KEY_MARK
from statecar.stores.drivers.redis.indexes.follower import Follower
from statecar.stores.query import Index, IndexOutOfStep, IndexStep

_KEYS_PER_STEP = 1000


class _Pass(msgspec.Struct, array_like=True):
    history: str
    """Of the server and the index. Under another, cursors mean nothing, and finished steps may be undone."""
    began: int
    """By the index's clock."""
    is_sweeping: bool = False
    place: int = 0


async def step(follower: Follower, index: Index, cursor: str | None) -> IndexStep:
    upkeep = follower.upkeep
    state = await upkeep.begin(index)
    history = scanning.fingerprint(f"{state.epoch!r}{await upkeep.server_history()}")
    at = _parse(cursor)
    if at is None or at.history != history:
        at = _Pass(history, (await follower.tick(index)).clock)

    if at.is_sweeping:
        place, found = await upkeep.ask(
            "HSCAN", layout.key_names(index)[0], at.place, "COUNT", _KEYS_PER_STEP
        )
        keys = [layout.key_of(index.root, field) for field in found[::2] if field.startswith(KEY_MARK)]
        lives = await upkeep.ask_each([("EXISTS", key) for key in keys])
        await follower.mend(index, [key for key, is_there in zip(keys, lives, strict=True) if not is_there])
        at.place, result = int(place), IndexStep(None)
    else:
        at.place, names = await scanning.names_from(upkeep.ask, index.root, at.place, _KEYS_PER_STEP)
        keys = [name for name in names if layout.is_own(index.root, name)]
        mended = await follower.mend(index, keys)
        # In an index that is not trusted yet, wrong entries are expected, and one pass mends them all.
        result = IndexStep(None, len(keys), mended if follower.covers(index, state) else 0)

    if not at.place and at.is_sweeping:
        await upkeep.advance({index: (state.epoch, 0, at.began)})
        await follower.advance()
        try:
            await follower.vouch_for(index)
        except IndexOutOfStep:  # the sidecar that began the pass left before any other had joined
            at = _Pass("", 0)
        else:
            return result
    elif not at.place:
        at.is_sweeping = True
    result.cursor = msgspec.json.encode(at).decode()
    return result


def _parse(cursor: str | None) -> _Pass | None:
    try:
        return msgspec.json.decode(cursor or "", type=_Pass)
    except ValueError:
        return None
