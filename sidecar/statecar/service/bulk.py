"""A bulk write: not atomic, parallel across keys, and in order for each key."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from statecar.errors import BulkFailure, OutcomeUnknown, StateError, Unavailable
from statecar.service.pin import DataMoved
from statecar.state import garbage
from statecar.state.budget import Budget, Use
from statecar.state.changes import Change
from statecar.state.limits import ITEM_BYTES
from statecar.telemetry.tally import tally

_PARALLEL_WRITES = 64
_WORKERS_PER_STORE = 1024


class BulkWriter:
    """A request writes in its own task, so it never waits for a worker, and adds those that are spare."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._workers: Counter[str] = Counter()

    async def write_each(
        self, name: str, changes: Sequence[Change], write: Callable[[Change], Awaitable[str | None]]
    ) -> list[str | None]:
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, change in enumerate(changes):
            positions[change.key].append(position)
        queue = iter(positions.values())
        etags: list[str | None] = [None] * len(changes)
        failures: dict[int, StateError] = {}
        outage: Unavailable | None = None
        share = self._budget.claim(Use.ITEMS, name).share

        async def write_in_order(same_key: list[int]) -> None:
            nonlocal outage
            for position in same_key:
                if outage:  # otherwise thousands of items would each sit through their retries in turn
                    failures[position] = outage
                    continue
                try:
                    etags[position] = await write(changes[position])
                    share.moved_at = monotonic()  # requests that wait for room outwait a slow store
                except StateError as error:
                    failures[position] = error.with_traceback(None)
                    if isinstance(error, Unavailable | OutcomeUnknown) and not isinstance(error, DataMoved):
                        outage = Unavailable("not sent, as the store had stopped answering")

        async def work() -> None:
            for same_key in queue:
                await write_in_order(same_key)

        def give_back(_: object) -> None:
            self._workers[name] -= 1

        wanted = min(_PARALLEL_WRITES, len(positions)) - 1
        tally()  # now, so that the workers' waits count toward this request
        async with asyncio.TaskGroup() as workers:
            for same_key in queue:
                while wanted and self._workers[name] < _WORKERS_PER_STORE:
                    wanted -= 1
                    self._workers[name] += 1
                    workers.create_task(work()).add_done_callback(give_back)
                await write_in_order(same_key)
        if failures:
            garbage.handled(len(changes) * ITEM_BYTES)
            raise BulkFailure([(changes[at].key, failures[at]) for at in sorted(failures)], len(changes))
        return etags
