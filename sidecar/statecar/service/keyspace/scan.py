"""A scan for a call of the API: with its retries, in one place, within its scope and the memory budget."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from statecar.errors import BadRequest, NotSupported, StateError, StatementTimeout
from statecar.service.calls import Effect
from statecar.service.keyspace import moved_cursors
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.service.pin import Pin
from statecar.state.batches import BYTES_PER_KEY, size_of_values
from statecar.state.budget import Use
from statecar.state.index_settings import KEY_ORDER
from statecar.state.indexes import IndexSetAside
from statecar.state.reads import KeyPage, ReadOptions, Record, Result
from statecar.state.scan import Scan
from statecar.state.selector import Candidates
from statecar.state.store import Store
from statecar.stores.query import Selection, Totals

T = TypeVar("T")

_IN_KEY_ORDER = "||>"
"""Marks a cursor that holds the last key of an ordered scan. No driver's cursor starts with it."""
_PUSHDOWN_SHARE = 0.9
"""Of the store's timeout. It ends first, so that a slow query is not taken for a store that is down."""


class PushdownTooSlow(BadRequest):
    """The caller must start again with a scan. A `BadRequest`, so that retries and breakers ignore it."""


@dataclass(frozen=True)
class KeyOrder:
    """Asks for keys in order, where the store can give that. With any field set, it has to."""

    start: str = ""
    end: str | None = None
    reverse: bool = False

    @property
    def is_required(self) -> bool:
        return self != KeyOrder()

    def after(self, key: str) -> "KeyOrder":
        if self.reverse:
            return replace(self, end=key if self.end is None else min(key, self.end))
        return replace(self, start=max(self.start, key + "\0"))


def cursor_after(key: str) -> str:
    return _IN_KEY_ORDER + key


def is_in_key_order(page: KeyPage) -> bool:
    return isinstance(page, _OrderedPage)


class _OrderedPage(KeyPage):
    pass


class ScopeScan(Scan):
    def __init__(self, service: StateService, name: str, scope: Scope, *, latest: bool = False) -> None:
        self.pin = Pin(service.calls)
        self.planned_for: Store | None = None
        """Set it to get `IndexSetAside` if the data moves, as a query's plan fits only one place."""
        self._registry, self._name = service.registry, name
        self.scope = scope
        self.order: KeyOrder | None = None
        super().__init__(
            self._run_as_planned,
            scope.space,
            scope.prefix,
            ReadOptions(scope.consistency, scope.metadata, latest=latest),
        )

    async def page(self, cursor: str | None, limit: int) -> KeyPage:
        if self.scope.key is not None:
            return KeyPage([self.scope.key], None)
        await asyncio.sleep(0)
        page = await self._run("scan", lambda store: self._page_of(store, cursor, limit))
        page.keys = list(filter(self.scope.holds, page.keys))
        return page

    def orders_keys(self, store: Store) -> bool:
        return not self._space.actors and store.selector.orders_keys

    def _run_as_planned(self, operation: str, attempt: Callable[[Store], Awaitable[T]]) -> Awaitable[T]:
        def checked(store: Store) -> Awaitable[T]:
            if (planned := self.planned_for or store) is not store and planned.plan.place != store.plan.place:
                raise IndexSetAside("the data has moved")
            return attempt(store)

        return self.pin.run(self._name, operation, Effect.READ, checked, self.scope.retry)

    async def _page_of(self, store: Store, cursor: str | None, limit: int) -> KeyPage:
        order = self.order or KeyOrder()
        was_in_order = cursor is not None and cursor.startswith(_IN_KEY_ORDER)
        # Whatever the order, an index of keys spares a scan those of other apps.
        starts_in_order = cursor is None and (self.order or store.indexes.orders_keys)
        if (was_in_order or starts_in_order) and self.orders_keys(store):
            rest = order if cursor is None else order.after(cursor.removeprefix(_IN_KEY_ORDER))
            with contextlib.suppress(IndexSetAside):
                page = await store.selector.keys(
                    self._prefix, rest.start, rest.end, limit, self._options, reverse=rest.reverse
                )
                following = None if page.cursor is None else cursor_after(page.cursor)
                return _OrderedPage(page.keys, following, page.partitions)
        if order.is_required or (was_in_order and not store.plan.capabilities.scan_repeats):
            raise _no_key_order(store, self.scope)
        return await moved_cursors.scan(
            store,
            self._registry.slot(self._name).moves,
            self._space,
            None if was_in_order else cursor,
            lambda place, cursor: place.scan(self._space, self._prefix, cursor, limit, self._options),
        )


class BudgetedScan(ScopeScan):
    """Inside a `with`, it holds room for its page, its batch of values, and what its caller keeps."""

    def __init__(self, service: StateService, name: str, scope: Scope) -> None:
        super().__init__(service, name, scope)
        self.slot = service.registry.slot(name)
        self._room = service.registry.budget.claim(Use.SCAN, name)
        self._reply_room = service.registry.budget.claim(Use.REPLY, name)
        self._kept = self._page_bytes = self._needed = 0
        self._selected_in: Store | None = None
        self.may_push_down = True
        self.is_unindexed = False
        """Set by a query once the database has given it no candidates."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._room.release()
        self._reply_room.release()

    async def store(self) -> Store:
        return self.slot.serving or await self.slot.store_when_tried(for_write=False)

    async def reserve(self, size: int) -> None:
        """Waits for room for what the caller is about to make and keep."""
        self._kept += size
        await self._room.resize(self._kept + self._page_bytes)

    def try_to_keep(self, size: int) -> bool:
        """Whether the caller may keep this much of the batch in hand.

        If not, it must drop what it has parsed, and try again after `wait_to_keep`.
        """
        if (needed := self._kept + size + self._page_bytes) > self._room.size:  # it outweighs its batch
            if not self._room.fits(needed):
                self._needed = needed
                return False
            self._room.charge(needed)
        self._kept += size
        return True

    async def wait_to_keep(self) -> None:
        await self._room.resize(self._needed)

    def give_back(self, size: int) -> None:
        self._kept -= size

    async def wait_to_reply(self, size: int) -> None:
        """Holds the result back while earlier replies are unsent."""
        await self._reply_room.resize(size)

    async def page(self, cursor: str | None, limit: int) -> KeyPage:
        page = await self._room.fill(partial(super().page, cursor, limit), _size_of_page, self._kept)
        self._page_bytes = _size_of_page(page)
        return page

    async def some_values(self, keys: Sequence[str], partitions: Mapping[str, str]) -> list[Result]:
        return await self._room.fill(
            partial(super().some_values, keys, partitions),
            lambda results: size_of_values(results) + BYTES_PER_KEY * len(results),
            self._kept + self._page_bytes,
            self.batch.expected_bytes(len(keys)),
        )

    async def candidates(self, wanted: Selection, cursor: str | None) -> Candidates | None:
        """The values are as stored, for `decode`."""

        def select(store: Store) -> Awaitable[Candidates | None]:
            self._selected_in = store
            return store.selector.select(wanted, cursor, self._options)

        self._page_bytes = 0
        return await self._room.fill(lambda: self._push_down(select), _size_of_candidates, self._kept)

    def decode(self, candidate: Record | StateError) -> Result:
        """It may be left from when compression was on, or come from the store of a later edit."""
        assert self._selected_in
        try:
            return self._selected_in.decode(candidate) if isinstance(candidate, Record) else candidate
        except StateError as error:
            return error

    async def totals(self, wanted: Selection, path: str) -> Totals | None:
        return await self._push_down(lambda store: store.selector.totals(wanted, path, self._options))

    async def value(self, key: str) -> Result:
        return (await self.some_values([key], {}))[0] if self.scope.holds(key) else None

    def _push_down(self, attempt: Callable[[Store], Awaitable[T]]) -> Awaitable[T]:
        """One statement may go through every row, where a scan has the timeout afresh for each batch."""

        async def in_time(store: Store) -> T:
            timeout = self.slot.policy.timeout or store.call_timeout
            try:
                async with asyncio.timeout(timeout and _PUSHDOWN_SHARE * timeout):
                    return await attempt(store)
            except (TimeoutError, StatementTimeout):
                raise PushdownTooSlow from None

        return self._run("select", in_time)


def _size_of_page(page: KeyPage) -> int:
    return sum(map(len, page.keys)) + BYTES_PER_KEY * len(page.keys)


def _size_of_candidates(page: Candidates | None) -> int:
    rows = page.ordered + page.loose if page else []
    return size_of_values(found for _, found in rows) + sum(len(key) + BYTES_PER_KEY for key, _ in rows)


def _no_key_order(store: Store, scope: Scope) -> StateError:
    plan = store.plan
    if scope.actor_type:
        cause = "actor state is not listed in order"
    elif KEY_ORDER in plan.indexes:
        return NotSupported(
            f"the index {KEY_ORDER} is not ready: try again once the store's health says it is"
        )
    elif plan.capabilities.indexes:
        cause = f'add indexes: "{KEY_ORDER}" to the Component'
    else:
        cause = f"this {plan.spec.title} store has none"
    return NotSupported(f"start, end and reverse need key order: {cause}")
