"""A sidecar's right to write, which lasts for a moment after each reading of the keyspace record.

Whoever changes the record and waits out one lease knows that every sidecar follows it, even one that was
frozen: none acknowledges a write on an older reading.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from time import monotonic

import msgspec

from statecar.errors import StateError
from statecar.shared_call import SharedCall
from statecar.state import key_checks
from statecar.state.keyspace_record import Encryption, KeyspaceRecord, RecordKey
from statecar.state.plan import Plan
from statecar.telemetry.tally import Spending, Spent

LEASE_SECONDS = 3.0


class Lease:
    def __init__(self, plan: Plan, records: Sequence[RecordKey]) -> None:
        self.records = records
        self.expires = -math.inf
        """By `time.monotonic`. Past it, call `renew` before a write and again after it."""
        self.seen: dict[str, KeyspaceRecord] = {}
        """The latest reading of each prefix's record."""
        self.followers: list[Callable[[RecordKey, KeyspaceRecord], None]] = []
        """Each gets a reading before it extends the lease, and may raise `StateError` to refuse writes."""
        self._component, self._plan = plan.name, plan
        self._announcing_until = -math.inf
        self._read_records = SharedCall(self._follow_records)

    async def renew(self) -> None:
        """Returns once a reading of the record that is new enough allows writes."""
        asked = monotonic()
        # A reading that began after the question answers it, however slow the database is.
        with Spending(Spent.NEW_KEY) if asked < self._announcing_until else contextlib.nullcontext():
            while await self._read_records() < asked and monotonic() > self.expires:
                pass

    async def read_now(self) -> None:
        """Returns once it has followed a reading that began after this call."""
        asked = monotonic()
        while await self._read_records() < asked:
            pass

    def has_used(self, share: float) -> bool:
        """Whether more than this share of the lease has passed."""
        return monotonic() > self.expires - (1 - share) * LEASE_SECONDS

    def close(self) -> None:
        self._read_records.cancel()

    async def _follow_records(self) -> float:
        """Returns when the reading began."""
        announced: list[Encryption] = []
        while True:
            began = monotonic()
            entries = [await self._follow(record, announced) for record in self.records]
            announced = [entry for entry in entries if entry.checks and not entry.announced]
            if not (announced and self._plan.cipher and self._plan.cipher.encrypts_writes):
                self.expires = began + LEASE_SECONDS
                return began
            self.expires = -math.inf
            pause = 0 if self._plan.capabilities.in_process else LEASE_SECONDS
            self._announcing_until = monotonic() + pause
            await asyncio.sleep(pause)

    async def _follow(self, record: RecordKey, announced: Sequence[Encryption]) -> Encryption:
        """Also files this sidecar's key again, if a failover or an eviction has lost it."""

        def follow(found: KeyspaceRecord) -> KeyspaceRecord:
            entry = found.encryption.get(self._component, Encryption())
            if refusal := key_checks.refusal(entry, self._plan.cipher):
                self.expires = -math.inf
                for follower in self.followers:  # reads go on, but not where the data has left
                    follower(record, found)
                raise refusal
            if entry in announced:
                entry = msgspec.structs.replace(entry, announced=True)
            return found.with_encryption(self._component, key_checks.with_primary(entry, self._plan.cipher))

        found = self.seen[record.prefix] = await record.update(follow)
        try:
            for follower in self.followers:
                follower(record, found)
        except StateError:
            self.expires = -math.inf
            raise
        return found.encryption.get(self._component, Encryption())
