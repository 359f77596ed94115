"""Ends a move or a backup that nobody is running, so that the app's writers can stop their journals."""

import asyncio
import contextlib
from time import monotonic

from statecar.errors import StateError
from statecar.moving import start
from statecar.state.election import TERM_SECONDS
from statecar.state.store import Store

_PATIENCE_SECONDS = 3 * TERM_SECONDS


async def cancel_if_abandoned(store: Store) -> None:
    """Runs until cancelled. Whoever wants a move keeps its election going, and resumes it after an outage."""
    gate, seen, since = store.gate, None, 0.0
    while True:
        if not (move := gate.move) or move.moved or gate.wants(move):
            seen = None
            await gate.changed()
            continue
        with contextlib.suppress(StateError):
            asked = monotonic()
            if (now := (move.id, await start.seat_key(store).read())) != seen:
                seen, since = now, monotonic()
            elif asked - since > _PATIENCE_SECONDS:
                await start.cancel(store, move)
        await asyncio.sleep(1)
