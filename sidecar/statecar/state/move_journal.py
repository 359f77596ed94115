"""The keys that one sidecar writes during a move, kept in the source so that they outlast the sidecar.

The head is rewritten before each write of a key that it lacks. It stays short, as finished keys go to pages,
which the mover copies and deletes.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, TypeVar

import msgspec

from statecar.errors import BadRequest, Conflict, Unavailable
from statecar.shared_call import SharedCall
from statecar.state.keys import ACTORS, OUTBOX, OWN, SEPARATOR, Space, is_outbox_marker
from statecar.state.move_record import Writer
from statecar.state.plan import Plan
from statecar.state.shared_key import SharedKey
from statecar.stores.base import Write

T = TypeVar("T", bound=msgspec.Struct)

MOST_PAGES = 2000
_SHORT_HEAD = 64
_PAGE_KEYS = 500
_MOST_BYTES = 2**20
_MOST_DOUBTS = 256
_IN_DOUBT_SECONDS = 30.0
"""A write whose outcome is unknown stays in the head for good or, among too many, for this long."""

Name = tuple[str, str]
"""A key and its partition, which is mostly empty.

An actor's key has its type and id, and `||` between them. An outbox marker starts with `||`, and a
lock or a receipt with the path of `OWN`.
"""


class Source(Protocol):
    """The `Store` that the data is leaving."""

    plan: Plan

    def root(self, space: Space) -> str: ...

    def shared_key(self, root: str, name: str, empty: T) -> SharedKey[T]: ...


class Consent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Whether a writer would follow the cutover."""

    objection: str = ""
    waits: bool = False
    """Its Component has `holdCutover`."""
    awaited: str = ""
    """What must finish first, with nobody's help."""


class Head(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int = 0
    names: list[Name] = []
    pages: int = 0
    losses: int = 0
    """Rises whenever written keys may be missing from the journal."""
    consent: Consent = Consent()
    held: str = ""
    """The hold for which its writes have finished."""
    closed: bool = False


class Page(msgspec.Struct, frozen=True):
    names: list[Name] = []


def head_key(store: Source, writer: str) -> SharedKey[Head]:
    return store.shared_key(store.plan.prefix, f"journal-{writer}", Head())


def page_key(store: Source, writer: str, number: int) -> SharedKey[Page]:
    return store.shared_key(store.plan.prefix, f"journal-{writer}-{number}", Page())


async def erase(store: Source, writer: str, followed: Writer) -> None:
    head = head_key(store, writer)
    # The page after the last may have been written and not yet counted.
    for number in range(followed.pages, (await head.read()).pages + 1):
        await page_key(store, writer, number).delete()
    await head.delete()


@dataclass(slots=True)
class Use:
    writes: int = 0
    in_doubt_until: float = 0.0
    is_listed: bool = False
    has_quorum: bool = False
    is_paged: bool = False


class Journal:
    def __init__(self, store: Source, move_id: str) -> None:
        self.id, self.move_id = uuid.uuid4().hex[:12], move_id
        self.followed = Writer()
        self.consent, self.hold, self.closing = Consent(), "", False
        """For the head, which names a hold or a close only while no write is in flight."""
        self.writes = 0
        self.has_work = asyncio.Event()
        self.commit = SharedCall(self._commit)
        self._store, self._key = store, head_key(store, self.id)
        self._uses: dict[Name, Use] = {}
        self._etag: str | None = None
        self._finished = self._commits = self._version = self._pages = self._losses = 0
        # Escapes can make a key six times as long in JSON.
        self._most_bytes = min((store.plan.capabilities.max_value_bytes or 8 * _MOST_BYTES) // 8, _MOST_BYTES)

    @contextlib.contextmanager
    def writing(self, writes: Sequence[Write]) -> Iterator[list[Use]]:
        """Keeps the keys in the head. Pass what it yields to `wait_until_listed`."""
        uses = [self._uses.setdefault(name, Use()) for name in self.names_of(writes)]
        for use in uses:
            use.writes, use.is_paged = use.writes + 1, False
        self.writes += 1
        try:
            yield uses
        except (Conflict, Unavailable, BadRequest):
            raise
        except BaseException:  # it may yet land
            for use in uses:
                use.in_doubt_until = monotonic() + _IN_DOUBT_SECONDS
            raise
        finally:
            self.writes -= 1
            for use in uses:
                use.writes -= 1
            self._finished += len(uses)
            is_long = min(self._finished, len(self._uses)) > _SHORT_HEAD and not self.hold
            if is_long or (not self.writes and (self.hold or self.closing)):
                self.has_work.set()

    def names_of(self, writes: Sequence[Write]) -> list[Name]:
        return list(filter(None, map(self._name, writes)))

    async def wait_until_listed(self, uses: Sequence[Use]) -> None:
        while not all(use.is_listed for use in uses):
            await self.commit()

    async def commit_anew(self) -> None:
        """A commit that is under way may be from before the latest change."""
        begun = self._commits
        while self._commits == begun:
            await self.commit()

    async def turn_page(self) -> None:
        now, size, names, self._finished = monotonic(), 0, list[Name](), 0
        keeps_doubts = sum(bool(use.in_doubt_until) for use in self._uses.values()) <= _MOST_DOUBTS
        for name, use in self._uses.items():
            if len(names) == _PAGE_KEYS or size > self._most_bytes:
                self.has_work.set()
                break
            if not (use.writes or use.in_doubt_until > (0 if keeps_doubts else now)):
                use.is_paged, size = True, size + _size(name)
                names.append(name)
        if not names:
            return
        if self._pages - self.followed.pages < MOST_PAGES:
            await page_key(self._store, self.id, self._pages).update(lambda _: Page(names))
            self._pages += 1
        else:
            self._losses += 1
        for name in names:
            if self._uses[name].is_paged:  # and not written again meanwhile
                del self._uses[name]

    async def _commit(self) -> None:
        self._commits += 1
        while True:
            names, uses = list(self._uses), list(self._uses.values())
            if sum(map(_size, names)) > self._most_bytes:
                names, self._losses = [], self._losses + 1
            held, closed = ("", False) if self.writes else (self.hold, self.closing)
            head = Head(self._version + 1, names, self._pages, self._losses, self.consent, held, closed)
            try:
                self._etag = await self._key.swap(head, self._etag)
                break
            except Conflict:
                found, self._etag = await self._key.read_with_etag()
                self._losses += found.version < self._version  # a failover or an eviction
                self._version = max(self._version, found.version)
        self._version = head.version
        for use in uses:
            use.is_listed = True

    def _name(self, write: Write) -> Name | None:
        prefix, actors = self._store.plan.prefix, self._store.root(ACTORS)
        if self._store.plan.common.has_outbox and is_outbox_marker(write.key):
            return SEPARATOR + write.key.removeprefix(OUTBOX.path), ""
        if write.key.startswith(prefix) and SEPARATOR not in (key := write.key[len(prefix) :]):
            return key, write.metadata.get("partitionKey", "")
        if write.key.startswith(prefix + OWN.path):
            return write.key[len(prefix) :], write.metadata.get("partitionKey", "")
        if write.key.startswith(actors) and ACTORS.holds(key := write.key[len(actors) :]):
            return key, ""
        return None


def _size(name: Name) -> int:
    return len(name[0]) + len(name[1]) + 2
