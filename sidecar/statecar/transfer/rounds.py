"""Read, write on a condition, and read back, until every key of a batch is settled.

The next round's read verifies a write, and also tells what became of one whose reply was lost.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from statecar.errors import BadRequest, Conflict, OutcomeUnknown, StateError, Unavailable
from statecar.state.reads import Result
from statecar.state.store import Write
from statecar.transfer.endpoint import RETRY, Endpoint
from statecar.transfer.entries import Name, TransferError
from statecar.transfer.progress import Outcome, Tally

Decision = Write | Outcome | tuple[Outcome, object]
"""The next write for a key, or its final outcome. A failure comes with its cause."""

_ROUNDS_BEFORE_BACKOFF = 2


class KeyJob(ABC):
    """What is to be done for one key."""

    __slots__ = ("name", "sent")

    def __init__(self, name: Name) -> None:
        self.name = name
        self.sent: str | StateError | None = None
        """What the last write gave: its ETag, a conflict, or a transient error."""

    @abstractmethod
    def decide(self, found: Result) -> Decision:
        """`found` is not decoded. May raise `BadRequest` for a write that the store could not hold."""


async def settle(
    endpoint: Endpoint, jobs: Sequence[KeyJob], tally: Tally, found: Sequence[Result] = ()
) -> None:
    """`found` is the first round's read, if the caller has it."""
    waits, idle_rounds = RETRY.waits(time.perf_counter()), 0
    while jobs:
        while len(found) < len(jobs):
            found = [*found, *await endpoint.read_as_stored([each.name for each in jobs[len(found) :]])]
        before = len(jobs)
        writes, found = _decide(jobs, found, tally), ()
        if endpoint.is_dry_run:
            for job, write in writes:
                verb = "deleted" if write.value is None else "replaced" if write.etag else "created"
                tally.problem(outcome := Outcome(f"would be {verb}"), job.name, outcome)
            return
        if writes and not endpoint.is_registered:
            await endpoint.register()
            jobs = [job for job, _ in writes]  # registering can take seconds, so read these keys again
            continue
        jobs = await _write(endpoint, writes, tally)
        if len(jobs) < before:
            waits, idle_rounds = RETRY.waits(time.perf_counter()), 0
        elif (idle_rounds := idle_rounds + 1) > _ROUNDS_BEFORE_BACKOFF:
            if (wait := next(waits, None)) is None:
                raise TransferError(f"{endpoint}: gave up on {jobs[0].name}: {jobs[0].sent}")
            await asyncio.sleep(wait)


def _decide(jobs: Sequence[KeyJob], found: Sequence[Result], tally: Tally) -> list[tuple[KeyJob, Write]]:
    writes = []
    for job, stored in zip(jobs, found, strict=True):
        try:
            decision = job.decide(stored)
        except BadRequest as error:
            decision = Outcome.FAILED, error
        if isinstance(decision, Write):
            writes.append((job, decision))
        elif isinstance(decision, tuple):
            tally.problem(decision[0], job.name, decision[1])
        else:
            tally.counts[decision] += 1
    return writes


async def _write(endpoint: Endpoint, writes: list[tuple[KeyJob, Write]], tally: Tally) -> list[KeyJob]:
    unsettled = []
    for (job, _), sent in zip(writes, await endpoint.write_each([write for _, write in writes]), strict=True):
        if isinstance(sent, (str, Conflict, Unavailable, OutcomeUnknown)):
            job.sent = sent
            unsettled.append(job)
        else:
            tally.problem(Outcome.FAILED, job.name, sent)
    return unsettled
