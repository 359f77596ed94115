"""From one store to another."""

import functools
from pathlib import Path

from statecar.stores.base import Record
from statecar.transfer.delivery import deliver
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Entry, TransferError
from statecar.transfer.progress import Checkpoint, Outcome, Progress, Tally, work_through
from statecar.transfer.walk import Rows, Walk


def walk_toward(source: Endpoint, target: Endpoint, prefix: str) -> Walk:
    one_database = source.plan.database == target.plan.database
    shares_actors = one_database and source.actor_root == target.actor_root
    if one_database and source.plan.prefix == target.plan.prefix and shares_actors:
        raise TransferError("both Components name the same keys; to change their encryption, use reencrypt")
    return Walk(source, prefix, actors=not shares_actors)


async def copy(
    walk: Walk, target: Endpoint, progress: Progress, *, overwrite: bool, checkpoint: Path | None
) -> None:
    source = walk.endpoint
    # Two apps that share a keyPrefix have the same plain keys, and only their actors' state to copy.
    shares_plain_keys = source.plan.place == target.plan.place

    async def copy_rows(rows: Rows) -> Tally:
        tally, entries = Tally(), []
        for name, found in rows:
            if shares_plain_keys and not name.actor_type:
                tally.counts[Outcome.SAME] += 1
            elif isinstance(found, Record):
                entries.append(Entry(name, found.value, found.expires_at))
            else:
                tally.problem(Outcome.FAILED, name, f"in the source, {found}")
        await deliver(target, entries, tally, overwrite=overwrite)
        return tally

    job = ("copy", source.identity, target.identity, walk.prefix, overwrite)
    saved = Checkpoint(checkpoint, *job) if checkpoint else None
    await work_through(functools.partial(walk.rows, source.read), copy_rows, progress, saved)
