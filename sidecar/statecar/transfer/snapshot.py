"""A private copy of a live store as it was at one moment. It is a move whose source goes on serving."""

import asyncio
import contextlib
import copy
import dataclasses
import secrets
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition
from statecar.components.plan import make_plan
from statecar.errors import StateError
from statecar.moving.relocation import Relocation
from statecar.moving.target import target_plan
from statecar.state.plan import Plan
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.moves import Stuck, see_through
from statecar.transfer.progress import Progress
from statecar.transfer.walk import Actors, Walk

_CANCEL_SECONDS = 5.0


@contextlib.asynccontextmanager
async def snapshot_of(walk: Walk, progress: Progress, outside_writer: str) -> AsyncIterator[Walk | None]:
    """The same walk, over the copy. None, with the cause said, if there can be none."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            if obstacle := outside_writer or await _obstacle(walk):
                raise Stuck(obstacle)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="statecar-snapshot-"))
            scratch = await _take(walk, Path(folder), progress)
        except Stuck as cause:
            progress.say(f"no snapshot, so the keys are read twice and must not change: {cause}")
            yield None
        else:
            stack.push_async_callback(scratch.store.close)
            yield Walk(scratch, walk.prefix, Actors.TAKE if walk.actors is Actors.TAKE else Actors.SKIP)


async def _obstacle(walk: Walk) -> str:
    has_keys = False
    async for names in walk.names():
        has_keys |= bool(names)
        if any(name.partition for name in names):
            return "a snapshot cannot keep a key's partitionKey"
    if (move := (await walk.endpoint.record()).move) and not move.snapshot:
        return "the data is being moved"
    return "" if has_keys else "there are no keys"


async def _take(walk: Walk, folder: Path, progress: Progress) -> Endpoint:
    plan = _as_reader(walk.endpoint.plan, actors=walk.actors is Actors.TAKE, rate=progress.max_rate)
    source = await walk.endpoint.store.successor(plan)
    name = f"backup-{secrets.token_hex(4)}"  # so that two exports take turns
    relocation = Relocation(source, target_plan(plan, _scratch_plan(plan, folder)), name, snapshot=True)
    try:
        scratch = await see_through(relocation, source, progress.show_move, patience=0)
        assert scratch, "holdCutover does not hold a snapshot"
        return Endpoint(scratch)
    except BaseException:
        with contextlib.suppress(StateError, TimeoutError):  # then the sidecars cancel it as abandoned
            async with asyncio.timeout(_CANCEL_SECONDS):
                await relocation.cancel()
        raise
    finally:
        await source.close()


def _as_reader(plan: Plan, *, actors: bool, rate: int | None) -> Plan:
    """It must not file an encryption key in the record, which could stop the app's writes."""
    if cipher := copy.copy(plan.cipher):
        cipher.encrypts_writes = False
    common = dataclasses.replace(plan.common, actor_store=actors, move_rate=rate or 0, hold_cutover=False)
    return dataclasses.replace(plan, cipher=cipher, common=common)


def _scratch_plan(source: Plan, folder: Path) -> Plan:
    """Its key is only ever in memory, so nobody can read what a killed export leaves."""
    metadata = {"connectionstring": f"{(folder / 'snapshot.db').as_uri()}?_pragma=synchronous(0)"}
    key = {"primaryencryptionkey": secrets.token_hex(32)} if source.cipher else {}
    definition = Definition(
        name=source.name,
        type="state.sqlite",
        metadata=metadata | key,
        secret_names=dict.fromkeys(key, "once"),
    )
    return make_plan(definition, Identity(source.app_id, ""))
