"""Puts entries into a store that others may be writing to. Every write is create-only or has an ETag."""

import enum
from collections.abc import Iterable

from statecar.errors import Conflict, NotSupported, OutcomeUnknown, StateError, UnreadableValue
from statecar.state.changes import Change
from statecar.state.plan import MAX_TTL
from statecar.state.reads import Record, Result
from statecar.state.store import Write
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Entry
from statecar.transfer.progress import Outcome, Tally
from statecar.transfer.rounds import Decision, KeyJob, settle


class WriteMode(enum.Enum):
    """What may be written. Each value is the advice shown for a key that differs and is not replaced."""

    REPLACE = ""
    CREATE = "--overwrite replaces it"
    COMPARE = "it changed during the copy: use moveTo for an app that is running"
    SHARED = "both Components keep it in one place, so give them the same encryption keys"


async def deliver(target: Endpoint, entries: Iterable[Entry], tally: Tally, mode: WriteMode) -> None:
    jobs = []
    for entry in entries:
        try:
            target.store.stored_key(entry.name.key, entry.name.space)  # raises if the key is too long
            jobs.append(_KeyWrite(target, entry, mode))
        except StateError as error:
            tally.problem(Outcome.FAILED, entry.name, error)
    await settle(target, jobs, tally)


class _KeyWrite(KeyJob):
    __slots__ = ("_entry", "_mode", "_replaces", "_target")

    def __init__(self, target: Endpoint, entry: Entry, mode: WriteMode) -> None:
        super().__init__(entry.name)
        self._target, self._entry, self._mode = target, entry, mode
        self._replaces: str | None = None

    def decide(self, found: Result) -> Decision:
        entry, sent = self._entry, self.sent
        if isinstance(found, StateError):
            return Outcome.FAILED, found
        try:
            difference = entry.difference(self._target.store.decode(found)) if found else "no value"
        except UnreadableValue as error:
            difference = f"a value that cannot be read ({error})"
        replaces = self._mode is WriteMode.REPLACE
        if replaces and found and not (difference or sent) and entry.outlasts(found):
            difference = "another expiry"
        if not difference:
            return Outcome.WRITTEN if isinstance(sent, (str, OutcomeUnknown)) else Outcome.SAME
        if entry.has_expired():
            return Outcome.EXPIRED
        etag = found.etag if found else None
        if isinstance(sent, str):
            if found and etag not in (sent, self._replaces):
                return Outcome.WRITTEN  # our write landed, and another writer has updated it since
            return Outcome.FAILED, f"it was written, but when read back the target had {difference}"
        if isinstance(sent, Conflict) or (sent and etag != self._replaces):
            return Outcome.DIFFERS, "another writer changed it in the target meanwhile"
        if replaces or (self._mode is WriteMode.CREATE and not found):
            return self._write(found)
        return Outcome.DIFFERS, f"the target has {difference}; {self._mode.value}"

    def _write(self, found: Record | None) -> Write:
        entry, target = self._entry, self._target
        if (ttl := entry.seconds_left()) and not target.plan.capabilities.ttl:
            raise NotSupported(f"it expires, and {target} cannot expire keys")
        expiry = {"ttlInSeconds": str(min(ttl, MAX_TTL) if ttl else -1)}  # -1 overrides a default TTL
        change = Change(self.name.key, entry.value, metadata=self.name.metadata | expiry)
        self._replaces = found.etag if found else None
        return target.store.prepare_swap(change, found, self.name.space)
