"""Keys that say that a move has begun here, for a reader that cannot reach the keyspace record.

There are several, so that in a database with shards some lie on other nodes than the record.
"""

import asyncio
import contextlib

import msgspec

from statecar.errors import StateError
from statecar.shared_call import start_task
from statecar.state.move_journal import Source
from statecar.state.shared_key import SharedKey

_NOTICES = 8


class Notice(msgspec.Struct, frozen=True):
    is_posted: bool = False


async def post(store: Source) -> None:
    """Before the move is recorded. They stay, as a late delete could hide a later move."""
    await asyncio.gather(*(key.update(lambda _: Notice(True), strong=True) for key in _keys(store)))


async def no_move_has_begun(store: Source) -> bool:
    """By the first that can be read. False if none can."""
    readings = [start_task(key.read_any_copy()) for key in _keys(store)]
    try:
        for reading in asyncio.as_completed(readings):
            with contextlib.suppress(StateError):
                return not (await reading).is_posted
        return False
    finally:
        for each in readings:
            each.cancel()


def _keys(store: Source) -> list[SharedKey[Notice]]:
    return [store.shared_key(store.plan.prefix, f"move-notice-{n}", Notice()) for n in range(_NOTICES)]
