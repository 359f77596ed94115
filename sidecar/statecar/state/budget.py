"""The sidecar's one memory budget.

Whatever holds more than a few kilobytes has a `Claim` on it. Each store has a share for each `Use`, so a
stalled store or a slow client delays only calls of its own kind. A claim that finds no room waits while its
share is in motion, and is refused as `Overloaded` once the share has stood still. Replies and events are
held for as long as their clients take, so modest ones have lanes in which they pass larger ones.

Nothing deadlocks. A call takes its claims in the order of `Use`, except that it gives up `READ` before it
waits for any other; and a claim may pass its share when the others in it are themselves waiting to grow.
"""

import asyncio
import enum
import math
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic
from typing import NamedTuple, Self, TypeVar

from statecar.errors import Overloaded
from statecar.telemetry.tally import Spending, Spent

T = TypeVar("T")

_MIB = 2**20
SMALL_BYTES = 8 * 1024
"""This much needs no room: the limit on calls in flight bounds it."""
TOTAL_BYTES = 80 * _MIB
_ASSURED_BYTES = 12 * _MIB
"""An unused share admits this much even when the total is spent, so that no store starves."""
_LANES = (_MIB, 4 * _MIB)
"""The largest claim in each lane. A lane has room while claims up to that size hold under `_LANE_BYTES`."""
_LANE_BYTES = 4 * _MIB


class Use(enum.Enum):
    BODY = "request bodies", 8 * _MIB, 3, 2.0, 64
    ITEMS = "bulk items", 24 * _MIB
    WATCHED_KEYS = "watched keys", 48 * _MIB
    WATCH = "watch events", 16 * _MIB
    SCAN = "scans", 16 * _MIB
    REPLY = "replies", 16 * _MIB
    READ = "reads", 48 * _MIB

    def __init__(
        self, title: str, share: int, copies: int = 1, patience: float = 5.0, max_waiting: float = math.inf
    ) -> None:
        self.title = title
        self.share = share
        self.copies = copies
        """How many times each byte counts toward the total."""
        self.patience = patience
        """Seconds for which the share may stand still before its waiters are refused."""
        self.max_waiting = max_waiting


class Usage(NamedTuple):
    store: str
    use: Use
    held: int
    limit: int
    waiting: int


class _Share:
    def __init__(self, use: Use) -> None:
        self.use = use
        self.held = self.held_by_waiters = 0
        self.held_by_lane = dict.fromkeys(_LANES if use in (Use.REPLY, Use.WATCH) else (), 0)
        self.growing: dict[Claim, None] = {}
        self.new: dict[Claim, None] = {}
        self.moved_at = monotonic()

    def seconds_of_patience(self) -> float:
        return self.moved_at + self.use.patience - monotonic()


class Budget:
    def __init__(self) -> None:
        self.held = 0
        self._shares: dict[tuple[str, str], _Share] = {}
        self.waiting = 0
        self._grant_is_due = False

    def claim(self, use: Use, store: str) -> "Claim":
        """An empty one. `store` names a Component, or is empty: never any text that a caller chose."""
        if not (share := self._shares.get((use.title, store))):
            share = self._shares[use.title, store] = _Share(use)
        return Claim(self, share)

    def usage(self) -> Iterator[Usage]:
        for (_, store), share in self._shares.items():
            yield Usage(store, share.use, share.held, share.use.share, len(share.new) + len(share.growing))

    def fits(self, claim: "Claim", size: int) -> bool:
        share, more = claim.share, size - claim.size
        use = share.use
        if more <= 0 or size <= SMALL_BYTES:
            return True
        if share.held + more <= use.share and self.held + more * use.copies <= TOTAL_BYTES:
            return True
        if share.held == claim.size and size * use.copies <= _ASSURED_BYTES:
            return True
        if self.fits_in_lane(claim, size):
            return True
        # A reply or body may be larger than the share, so one claim at a time may pass it.
        idle = share.held_by_waiters + (0 if claim.wanted else claim.size) if claim.size else 0
        # Full lanes must not stop a large one halfway, or a second could pass while it waits.
        beside = max(use.share // 4, min(claim.size, _LANE_BYTES * len(share.held_by_lane)))
        return share.held - idle <= beside and self.held - idle * use.copies <= TOTAL_BYTES

    def fits_in_lane(self, claim: "Claim", size: int) -> bool:
        more = size - claim.size
        for largest, held in claim.share.held_by_lane.items():
            if size <= largest:
                return held + more <= _LANE_BYTES and self.held + more <= TOTAL_BYTES
        return False

    def charge(self, claim: "Claim", size: int) -> None:
        share = claim.share
        if more := (size if size > SMALL_BYTES else 0) - claim.size:
            before = claim.size
            claim.size = after = before + more
            for largest in share.held_by_lane:
                share.held_by_lane[largest] += after * (after <= largest) - before * (before <= largest)
            share.held += more
            self.held += more * share.use.copies
            share.moved_at = monotonic()
            if more < 0 or (before and share.held_by_lane):  # one that grew may have left its lane
                self._grant_soon()

    def enqueue(self, claim: "Claim", size: int) -> None:
        share = claim.share
        if not (share.held or share.new):
            share.moved_at = monotonic()
        if len(share.new) >= share.use.max_waiting or share.seconds_of_patience() <= 0:
            raise claim.refusal()
        claim.wanted = size
        (share.growing if claim.size else share.new)[claim] = None
        share.held_by_waiters += claim.size
        self.waiting += 1
        if claim.size:  # another may have been waiting for this one to stop
            self._grant_soon()

    def dequeue(self, claim: "Claim") -> None:
        share = claim.share
        del (share.growing if claim.size else share.new)[claim]
        share.held_by_waiters -= claim.size
        self.waiting -= 1
        claim.stop_waiting()
        self._grant_soon()

    def _grant_soon(self) -> None:
        """Not at once: a value's claim ends just before that of the reply that is made of it begins."""
        if self.waiting and not self._grant_is_due:
            self._grant_is_due = True
            asyncio.get_running_loop().call_soon(self._grant)

    def _grant(self) -> None:
        for share in self._shares.values():
            for claim in list(share.growing):
                self._try_to_grant(claim)
            while share.new and self._try_to_grant(next(iter(share.new))):
                pass
            if share.held_by_lane:
                for claim in list(share.new):
                    if self.fits_in_lane(claim, claim.wanted):
                        self._try_to_grant(claim)
        self._grant_is_due = False

    def _try_to_grant(self, claim: "Claim") -> bool:
        if fits := self.fits(claim, size := claim.wanted):
            self.dequeue(claim)
            self.charge(claim, size)
        return fits


class Claim:
    """Room for one call's bytes. Release it in the end, whatever happened, or use it in a `with`."""

    __slots__ = ("_budget", "_turn", "share", "size", "wanted")

    def __init__(self, budget: Budget, share: _Share) -> None:
        self.share = share
        self.size = 0
        self.wanted = 0
        """The size that it is waiting for, if it is waiting."""
        self._budget = budget
        self._turn: asyncio.Event | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def is_over_share(self) -> bool:
        return self.share.held > self.share.use.share

    def fits(self, size: int) -> bool:
        return self._budget.fits(self, size)

    def charge(self, size: int) -> None:
        """Sets its size, room or no room: for bytes that are already there."""
        self._budget.charge(self, size)

    def request(self, size: int) -> None:
        """Takes the room or joins the queue for it, and never waits. Raises `Overloaded`."""
        is_next = self.size or size <= SMALL_BYTES or not self.share.new
        if (is_next and self.fits(size)) or self._budget.fits_in_lane(self, size):
            self.charge(size)
        else:
            self._budget.enqueue(self, size)

    async def wait(self) -> None:
        """For the room that was requested. Raises `Overloaded`."""
        wanted, self._turn = self.wanted, asyncio.Event()
        try:
            while self.wanted and (seconds := self.share.seconds_of_patience()) > 0:
                timer = asyncio.get_running_loop().call_later(seconds, self._turn.set)
                with Spending(Spent.ROOM):
                    await self._turn.wait()
                timer.cancel()
                self._turn.clear()
        finally:
            if self.wanted:
                self._budget.dequeue(self)
        if self.size < wanted:
            raise self.refusal()

    async def resize(self, size: int) -> None:
        """Waits for room. Raises `Overloaded`."""
        self.request(size)
        if self.wanted:
            await self.wait()

    async def fill(
        self, read: Callable[[], Awaitable[T]], size_of: Callable[[T], int], kept: int = 0, expected: int = 0
    ) -> T:
        """Holds the result of `read`, beside `kept` bytes from before.

        A result's size is unknown until it has been read. One that does not fit is dropped, and read again
        once there is room for it, so a call that waits holds nothing that is not counted.
        """
        self.charge(kept)
        while True:
            await self.resize(kept + expected)
            result = await read()
            if self.fits(kept + (expected := size_of(result))):
                self.charge(kept + expected)
                return result
            del result

    def release(self) -> None:
        if self.wanted:
            self._budget.dequeue(self)
        self._budget.charge(self, 0)

    def stop_waiting(self) -> None:
        self.wanted = 0
        if self._turn:
            self._turn.set()

    def refusal(self) -> Overloaded:
        return Overloaded(
            f"too many large requests have filled the sidecar's memory for {self.share.use.title}; "
            "nothing was written"
        )
