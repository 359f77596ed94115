"""Keys that the target has, and that the source of a copy or the file of an import lacks."""

import enum
import time
from collections.abc import AsyncIterator, Callable

from statecar.errors import Conflict, StateError
from statecar.state.changes import Change
from statecar.state.reads import Result
from statecar.state.sameness import EXPIRY_SLACK_SECONDS
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Name
from statecar.transfer.progress import Outcome, Progress, Tally, work_through
from statecar.transfer.rounds import Decision, KeyJob, settle
from statecar.transfer.walk import Walk


class Extras(enum.Enum):
    REPORT = enum.auto()
    KEEP = enum.auto()
    DELETE = enum.auto()


async def settle_extras(
    walk: Walk, is_unseen: Callable[[Name], bool], source: Endpoint | None, progress: Progress, extras: Extras
) -> None:
    """`walk` is over the target. `is_unseen` is true of a name that the source did not list."""

    async def unseen() -> AsyncIterator[list[Name]]:
        async for names in walk.names():
            yield list(filter(is_unseen, names))

    async def settle_batch(names: list[Name]) -> Tally:
        tally, jobs = Tally(), []
        while names:
            # A store's listing may have missed new keys.
            found: list[Result] = await source.read_as_stored(names) if source else [None] * len(names)
            for name, in_source in zip(names, found, strict=False):
                if in_source is None:
                    jobs.append(_Extra(name, walk.endpoint, extras))
                else:
                    tally.problem(Outcome.DIFFERS, name, "the source has it, but did not list it")
            del names[: len(found)]
        await settle(walk.endpoint, jobs, tally)
        return tally

    await work_through(unseen(), settle_batch, progress)


class _Extra(KeyJob):
    __slots__ = ("_extras", "_target")

    def __init__(self, name: Name, target: Endpoint, extras: Extras) -> None:
        super().__init__(name)
        self._target, self._extras = target, extras

    def decide(self, found: Result) -> Decision:
        if found is None:
            return Outcome.REMOVED if self.sent is not None else Outcome.EXPIRED
        if isinstance(found, StateError):
            return Outcome.FAILED, found
        if self._extras is Extras.REPORT:
            if found.expires_at and found.expires_at < time.time() + EXPIRY_SLACK_SECONDS:
                return Outcome.EXPIRED  # probably expired in the source a moment earlier
            return Outcome.EXTRA, "the source lacks it; --keep-extra accepts that"
        if isinstance(self.sent, (str, Conflict)):
            return Outcome.DIFFERS, "another writer changed it in the target meanwhile"
        change = Change(self.name.key, None, metadata=self.name.metadata)
        return self._target.store.prepare_swap(change, found, self.name.space)
