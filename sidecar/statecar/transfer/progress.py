"""Counts what became of each key, and shows it."""

import asyncio
import enum
import sys
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from statecar.state.move_record import MoveStatus
from statecar.transfer.entries import Name, counted

T = TypeVar("T")

_BATCHES_AT_ONCE = 4
_MOST_NAMED = 50
_BAR_WIDTH = 24


class Outcome(enum.StrEnum):
    WRITTEN = "written"
    SAME = "already right"
    EXPIRED = "expired or deleted"
    REMOVED = "deleted from the target"
    EXTRA = "only in the target"
    DIFFERS = "left as they differ"
    FAILED = "failed"
    TO_CREATE = "would be created"
    TO_REPLACE = "would be replaced"
    TO_DELETE = "would be deleted"


class Tally:
    """The outcomes of one batch."""

    def __init__(self) -> None:
        self.counts: Counter[Outcome] = Counter()
        self.problems: list[str] = []

    def problem(self, outcome: Outcome, name: Name, cause: object) -> None:
        self.counts[outcome] += 1
        self.problems.append(f"{name}: {cause}")


class Progress:
    """Reports on stderr: it redraws one line on a terminal, and otherwise prints one every few seconds."""

    def __init__(self, *, names_all: bool, max_rate: int | None) -> None:
        self.counts: Counter[Outcome] = Counter()
        self._names_all, self._problems = names_all, 0
        self._erase = "\r\x1b[K" if sys.stderr.isatty() else ""
        self._gap = 0.2 if self._erase else 5.0
        self._started = self._shown_at = time.monotonic()
        self.max_rate, self._next_batch_at = max_rate, 0.0
        self._said_of_move = ""

    @property
    def is_clean(self) -> bool:
        return not any(self.counts[each] for each in (Outcome.EXTRA, Outcome.DIFFERS, Outcome.FAILED))

    def start_over(self, purpose: str) -> None:
        """Sums up one pass over the keys, and begins another."""
        self.say(self.summary())
        self.say(purpose)
        self.counts.clear()
        self._started = time.monotonic()

    def add(self, tally: Tally) -> None:
        self.counts.update(tally.counts)
        for problem in tally.problems:
            self._problems += 1
            if self._names_all or self._problems <= _MOST_NAMED:
                self.say(problem)
            elif self._problems == _MOST_NAMED + 1:
                self.say("and more: --verbose names them all")
        self._redraw(self.summary)

    def show_move(self, status: MoveStatus) -> None:
        if (said := f"{status.phase}{f': {status.reason}' if status.reason else ''}") != self._said_of_move:
            self._said_of_move = said
            self.say(said)
        self._redraw(lambda: _bar(status))

    def _redraw(self, line: Callable[[], str]) -> None:
        if time.monotonic() - self._shown_at >= self._gap:
            self._shown_at = time.monotonic()
            print(self._erase + line(), end="" if self._erase else "\n", file=sys.stderr, flush=True)

    async def keep_to_rate(self, keys: int) -> None:
        """Call once for each batch, to wait for `max_rate`. An idle spell does not allow a burst later."""
        if self.max_rate:
            await asyncio.sleep(max(self._next_batch_at - time.monotonic(), 0))
            self._next_batch_at = time.monotonic() + keys / self.max_rate

    def say(self, line: str) -> None:
        print(self._erase + line, file=sys.stderr, flush=True)

    def summary(self) -> str:
        total, seconds = self.counts.total(), time.monotonic() - self._started
        parts = "".join(f", {self.counts[each]:,} {each}" for each in Outcome if self.counts[each])
        return f"{counted(total)}{parts} ({seconds:.1f}s, {total / seconds:,.0f} a second)"


def _bar(status: MoveStatus) -> str:
    filled = min(_BAR_WIDTH * status.keys_done // (status.keys_total or 1), _BAR_WIDTH)
    keys = (
        "counting" if status.keys_total is None else f"{status.keys_done:,} of {counted(status.keys_total)}"
    )
    left = "" if status.seconds_left is None else f", {timedelta(seconds=status.seconds_left)} left"
    return f"{status.phase:9} [{'#' * filled:-<{_BAR_WIDTH}}] {keys}{left}"


async def work_through(
    batches: AsyncIterator[list[T]], work: Callable[[list[T]], Awaitable[Tally]], progress: Progress
) -> None:
    """Runs `work` on a few batches at a time, and reports their outcomes in order."""
    running: deque[asyncio.Future[Tally]] = deque()
    try:
        async for batch in batches:
            await progress.keep_to_rate(len(batch))
            running.append(asyncio.ensure_future(work(batch)))
            while running and (len(running) >= _BATCHES_AT_ONCE or running[0].done()):
                progress.add(await running.popleft())
        while running:
            progress.add(await running.popleft())
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
