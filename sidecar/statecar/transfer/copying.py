"""Copies from one store to another, and then checks that the two match."""

import contextlib

from statecar.state.keys import ACTORS, PLAIN, Space
from statecar.state.reads import Record
from statecar.transfer.delivery import WriteMode, deliver
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Entry, Name, TransferError
from statecar.transfer.extras import Extras, settle_extras
from statecar.transfer.progress import Outcome, Progress, Tally, work_through
from statecar.transfer.seen import Seen
from statecar.transfer.walk import Actors, Rows, Walk


def source_walk(source: Endpoint, target: Endpoint, prefix: str, *, skip_actors: bool) -> Walk:
    shares_actors = source.shares(ACTORS, target)
    if shares_actors and source.shares(PLAIN, target):
        raise TransferError("both Components name the same keys; to change their encryption, use reencrypt")
    # Actor state that both Components keep in one place is never copied.
    # It is still compared if both serve it, to show that the target can read it.
    skip_shared = shares_actors and not (source.plan.common.actor_store and target.plan.common.actor_store)
    return Walk(source, prefix, Actors.of(source, skip=skip_actors or skip_shared))


class Copy:
    def __init__(self, walk: Walk, target: Endpoint, progress: Progress, extras: Extras) -> None:
        self._walk, self._source, self._target = walk, walk.endpoint, target
        self._progress, self._extras = progress, extras
        if extras is not Extras.KEEP and not target.plan.capabilities.scan:
            raise TransferError(
                f"{target} cannot list its keys, so any that the source lacks would go unnoticed: "
                "make sure that it is empty, and give --keep-extra"
            )

    @property
    def spaces_written(self) -> list[Space]:
        spaces = (PLAIN, ACTORS) if self._walk.actors is Actors.TAKE else (PLAIN,)
        return [space for space in spaces if not self._source.shares(space, self._target)]

    async def run(self, mode: WriteMode, *, allow_empty: bool) -> None:
        progress = self._progress
        with contextlib.closing(Seen()) as seen:
            await self._pass(mode, seen)
            if not (progress.counts.total() or allow_empty):
                raise self._walk.found_nothing()
            # The source may have changed during the copy, so compare once more without writing.
            if progress.is_clean and progress.counts[Outcome.WRITTEN]:
                progress.start_over("comparing the two")
                seen.clear()
                await self._pass(WriteMode.COMPARE, seen)
            if self._extras is not Extras.KEEP:
                actors = Actors.TAKE if self._walk.actors is Actors.TAKE else Actors.SKIP
                in_target = Walk(self._target, self._walk.prefix, actors)

                def is_unseen(name: Name) -> bool:
                    return not (self._is_shared(name) or name.without_partition() in seen)

                await settle_extras(in_target, is_unseen, self._source, progress, self._extras)

    async def _pass(self, mode: WriteMode, seen: Seen) -> None:
        async def copy_rows(rows: Rows) -> Tally:
            tally = Tally()
            entries: dict[WriteMode, list[Entry]] = {}
            for name, found in rows:
                seen.add(name.without_partition())
                if isinstance(found, Record):
                    batch = entries.setdefault(WriteMode.SHARED if self._is_shared(name) else mode, [])
                    batch.append(Entry(name, found.value, found.expires_at))
                else:
                    tally.problem(Outcome.FAILED, name, f"in the source, {found}")
            for allowed, batch in entries.items():
                await deliver(self._target, batch, tally, allowed)
            return tally

        await work_through(self._walk.rows(self._source.read), copy_rows, self._progress)

    def _is_shared(self, name: Name) -> bool:
        return self._source.shares(name.space, self._target)
