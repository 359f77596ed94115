"""Elects, through the store, one sidecar to run a long job, and keeps the job's progress for the next one.

The leader rewrites a reserved key now and then. Another sidecar takes over once it has itself seen no change
for a whole term, so no two clocks are compared. A leader that was frozen runs on until its next write to that
key: a job's steps must be safe to repeat, and to overlap with a successor's.
"""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Generic, TypeVar

import msgspec

from statecar.errors import StateError, Unavailable
from statecar.state.shared_key import SharedKey

log = logging.getLogger(__name__)

P = TypeVar("P")

TERM_SECONDS = 3.0
_BEATS_PER_TERM = 4


class Seat(msgspec.Struct, frozen=True):
    leader: str = ""
    beat: int = 0
    progress: str = ""
    """JSON, of a type that the job chooses."""


class Deposed(Unavailable):
    pass


class Election(Generic[P]):
    def __init__(self, seat: SharedKey[Seat], start: P) -> None:
        """`seat` is `store.shared_key(root, name, Seat())`. `start` is the progress of a new job."""
        self.progress = start
        """The last that any leader saved, as far as this sidecar has seen."""
        self._seat, self._start, self._me = seat, start, uuid.uuid4().hex
        self._writing = asyncio.Lock()

    async def run(self, job: Callable[[P], Awaitable[None]]) -> None:
        """Waits to be elected, and returns once `job` has. Cancel it when another sidecar has done the job.

        Raises `Deposed`, or the `StateError` of the job or the store. Calling it again resumes.
        """
        await self._win()
        work, beats = asyncio.ensure_future(job(self.progress)), asyncio.create_task(self._keep_beating())
        try:
            await asyncio.wait([work, beats], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            beats.cancel()
            await asyncio.gather(work, beats, return_exceptions=True)
        (beats if work.cancelled() else work).result()

    async def save(self, progress: P) -> None:
        """For the job. Raises `Deposed` if another sidecar leads."""
        await self._beat(msgspec.json.encode(progress).decode())
        self.progress = progress

    async def resign(self, *, forget: bool = False) -> None:
        """Lets another sidecar lead at once. `forget` is for a finished job, and deletes the key."""

        def leave(seat: Seat) -> Seat:
            if seat.leader != self._me:
                return seat
            return Seat() if forget else Seat(progress=seat.progress)

        async with self._writing:
            await self._seat.update(leave)

    async def _win(self) -> None:
        seen, since = None, 0.0

        def claim(seat: Seat) -> Seat:
            if seat.leader in ("", self._me) or (seat == seen and asked - since >= TERM_SECONDS):
                return Seat(self._me, seat.beat + 1, seat.progress)
            return seat

        while True:
            asked = monotonic()
            seat = await self._seat.update(claim)
            self.progress = self._decode(seat.progress)
            if seat.leader == self._me:
                return
            if seat != seen:
                seen, since = seat, monotonic()
            await asyncio.sleep(TERM_SECONDS / _BEATS_PER_TERM)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(TERM_SECONDS / _BEATS_PER_TERM)
            try:
                await self._beat()
            except Deposed:
                raise
            except StateError as error:
                log.debug("the leader of a job could not say so: %s", error)

    async def _beat(self, progress: str | None = None) -> None:
        def beat(seat: Seat) -> Seat:
            if seat.leader != self._me:
                raise Deposed("another sidecar has taken over the job")
            return Seat(self._me, seat.beat + 1, progress or seat.progress)

        async with self._writing:
            await self._seat.update(beat)

    def _decode(self, progress: str) -> P:
        try:
            return msgspec.json.decode(progress, type=type(self._start))
        except msgspec.MsgspecError:  # none was saved, or another version saved it
            return self._start
