"""A command's part in a live move: it runs one, or finds where the data now is."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from time import monotonic

from statecar.errors import StateError
from statecar.moving.abandoned import cancel_if_abandoned
from statecar.moving.relocation import Relocation
from statecar.moving.target import has_arrived, refuse_if_wiped
from statecar.state.move_record import MoveStatus
from statecar.state.store import Store
from statecar.transfer.components import Described
from statecar.transfer.endpoint import RETRY, Endpoint, connected
from statecar.transfer.entries import TransferError

_LOOK_SECONDS = 0.1


class Stuck(TransferError):
    """A move or a snapshot is blocked, or has waited too long for a store."""


@contextlib.asynccontextmanager
async def where_the_data_is(described: Described) -> AsyncIterator[Endpoint]:
    """As for a sidecar, a Component whose move has finished stands for its target."""
    async with contextlib.AsyncExitStack() as stack:
        if not (endpoint := await _arrived(described, stack)):
            endpoint = await stack.enter_async_context(connected(described.plan))
        await endpoint.check_place()
        yield endpoint


async def _arrived(described: Described, stack: contextlib.AsyncExitStack) -> Endpoint | None:
    if not described.plan.common.move_to:
        return None
    try:
        target = await stack.enter_async_context(connected(described.target()))
        return target if await has_arrived(described.plan, target.store) else None
    except (StateError, TransferError) as outage:  # then the source's record decides
        async with connected(described.plan) as source:
            try:
                await refuse_if_wiped(source.store, outage)
            except StateError as error:
                raise TransferError(f"{source}: {error}") from None
        return None


async def has_moved(described: Described) -> bool:
    async with contextlib.AsyncExitStack() as stack:
        return await _arrived(described, stack) is not None


async def see_through(
    relocation: Relocation, source: Store, show: Callable[[MoveStatus], None], *, patience: float
) -> Store | None:
    """Returns the open target once it has the data, or None if `holdCutover` holds the move.

    Raises `Stuck` once it has been blocked for `patience` seconds.
    """
    arrived: list[Store] = []
    running = asyncio.create_task(relocation.run(arrived.append))
    tidying = asyncio.create_task(cancel_if_abandoned(source))
    went_on_at, before = monotonic(), None
    try:
        while not (await asyncio.wait([running], timeout=_LOOK_SECONDS))[0]:
            show(status := relocation.status)
            if status.phase == "Ready" and source.plan.common.hold_cutover:  # else the phase is old
                return None
            other = source.gate.move
            if not status.reason or (other and other.checkpoint != before and status.phase != "Blocked"):
                went_on_at, before = monotonic(), other and other.checkpoint
            if monotonic() - went_on_at > (patience if status.phase == "Blocked" else RETRY.give_up_after):
                raise Stuck(status.reason)
        running.result()
        return arrived.pop()
    finally:
        running.cancel()
        tidying.cancel()
        await asyncio.wait([running, tidying])
        for target in arrived:
            await target.close()
