"""Watch a scope: its current state, and then its changes.

A notification only marks a key; its value is read when the watcher is ready for it. So quick changes merge,
and a slow watcher queues no values. If a notification may have been missed, everything is read again.
Watchers of one scope are woken together, and share their reads.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncGenerator, Hashable

from statecar.errors import Misconfigured, Overloaded, StoreFailure, Unavailable
from statecar.service.keyspace.feed import Feed
from statecar.service.keyspace.known_keys import KnownKeys
from statecar.service.keyspace.scan import ScopeScan
from statecar.service.keyspace.scope import Scope
from statecar.service.keyspace.shared_reads import Batch, KeyState, SharedReads
from statecar.service.operations import StateService
from statecar.state.budget import Use
from statecar.state.keys import Space
from statecar.state.reads import KeyPage
from statecar.state.store import Store

MAX_WATCHES = 256
_MOST_MARKED_KEYS = 100_000
"""For all watches together. One that has more than its share reads all of its keys instead."""
_LONGEST_SLEEP = 0.5
_SLOW_READER_SECONDS = 1.0
# How often everything is read even with notifications, as another program's writes may send none.
_RESYNC_SECONDS = 60.0


class Watches:
    def __init__(self, service: StateService) -> None:
        self.service = service
        self.groups: dict[Hashable, _Group] = {}
        self.feeds: dict[tuple[int, Space], Feed] = {}
        self.count = 0
        self.by_store: Counter[str] = Counter()

    async def watch(self, name: str, scope: Scope) -> AsyncGenerator[Batch | None]:
        """Yields changes, with no record for a delete; and None once, when the current state is complete.

        A batch is emptied when the next is asked for.
        An outage before the first yield is raised; a later one is waited out.
        """
        if self.count >= MAX_WATCHES:
            raise Overloaded(f"this sidecar is at its limit of {MAX_WATCHES} watches")
        self.count += 1
        self.by_store[name] += 1
        watch = _Watch(self, name, scope)
        started = synced = False
        try:
            while True:
                try:
                    async with contextlib.aclosing(watch.catch_up()) as batches:
                        async for changes in batches:
                            started = True
                            yield changes
                except (Unavailable, Misconfigured, Overloaded, StoreFailure):
                    if not started:
                        raise
                    watch.mark(None)
                    await asyncio.sleep(_LONGEST_SLEEP)
                    continue
                if not synced:
                    started = synced = True
                    yield None
                await watch.rest()
        finally:
            self.count -= 1
            self.by_store -= Counter([name])  # drops a count of 0, as the name may be any text
            watch.close()


class _Group:
    """The watches of one scope on one store."""

    def __init__(self, service: StateService, store: Store, scope: Scope) -> None:
        self.members: set[_Watch] = set()
        scan = ScopeScan(service, store.plan.name, scope, latest=True)
        scan.pin.hold(store)
        self.reads = SharedReads(scan, lambda: store.claim(Use.WATCH))


class _Watch:
    def __init__(self, watches: Watches, name: str, scope: Scope) -> None:
        self._watches, self._service, self._name, self._scope = watches, watches.service, name, scope
        self._known = KnownKeys(self._service.registry.budget.claim(Use.WATCHED_KEYS, ""))
        self._marked: set[str] = set()
        self._needs_full_pass = True
        self._is_resting = self._joins_pass = False
        self._wake = asyncio.Event()
        self._store: Store | None = None
        self._feed_key: tuple[int, Space] | None = None
        self._group_key: Hashable = None
        self._passed_at = self._pass_took = self._last_pass_took = 0.0
        self._reader_took = 0.0

    def mark(self, key: str | None) -> None:
        if key is None or len(self._marked) * self._watches.count >= _MOST_MARKED_KEYS:
            self._needs_full_pass = True
        elif self._scope.holds(key):
            self._marked.add(key)
        else:
            return
        self._wake.set()

    def join_pass(self) -> None:
        """Another watcher of this scope is about to read all of it."""
        if self._is_resting:
            self._joins_pass = True
            self._wake.set()

    async def catch_up(self) -> AsyncGenerator[Batch]:
        await self._follow_reload()
        group = self._watches.groups[self._group_key]
        self._wake.clear()
        async with contextlib.aclosing(self._pages_to_read(group)) as pages:
            async for page in pages:
                async with contextlib.aclosing(self._changes_in(page, group.reads)) as batches:
                    async for batch in batches:
                        yield batch

    async def _changes_in(self, page: KeyPage, reads: SharedReads) -> AsyncGenerator[Batch]:
        def is_change(state: KeyState) -> bool:
            del wanted[state.key]
            if state.key not in self._known:
                new_keys.add(state.key)
            return self._known.update(state.key, state.found, state.fingerprint)

        def holds_no_value(state: KeyState) -> bool:
            """A value that a slow reader has yet to take is dropped, and read again later."""
            if state.found is None:
                return True
            self._known.undo(state.key, was_new=state.key in new_keys)
            wanted[state.key] = page.partitions.get(state.key)
            return False

        new_keys: set[str] = set()
        wanted = {key: page.partitions.get(key) for key in page.keys}
        while wanted:
            async with reads.some_of(wanted) as batch:
                batch.keep_if(is_change)
                self._known.check_size()
                if batch:
                    handed_at = time.monotonic()
                    timer = asyncio.get_running_loop().call_later(
                        _SLOW_READER_SECONDS, batch.keep_if, holds_no_value
                    )
                    try:
                        yield batch
                    finally:
                        timer.cancel()
                    self._reader_took += time.monotonic() - handed_at

    async def _pages_to_read(self, group: _Group) -> AsyncGenerator[KeyPage]:
        joins, self._joins_pass = self._joins_pass, False
        if self._seconds_to_pass() > 0 and not joins:
            self._marked.update(self._known.expired() if self._is_notified() else ())
            yield self._take_marked()
            return
        if not (joins or self._needs_full_pass):
            for member in group.members:
                member.join_pass()

        self._needs_full_pass, self._reader_took, started = False, 0.0, time.monotonic()
        unseen, cursor = self._known.keys(), None
        while True:
            page = await group.reads.page(cursor)
            unseen.difference_update(page.keys)
            yield page
            yield self._take_marked()  # a long pass must not hold changes up
            if (cursor := page.cursor) is None:
                break
        yield KeyPage(sorted(unseen), None)
        self._passed_at = time.monotonic()
        took = min(self._passed_at - started - self._reader_took, _RESYNC_SECONDS)
        # One slow pass may be a stalled store, and says nothing of the scope's size.
        self._pass_took, self._last_pass_took = min(took, self._last_pass_took), took

    async def rest(self) -> None:
        expiry = self._known.seconds_to_next_expiry() if self._is_notified() else _LONGEST_SLEEP
        self._is_resting = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(_LONGEST_SLEEP, expiry, self._seconds_to_pass())):
                await self._wake.wait()
        self._is_resting = False

    def close(self) -> None:
        self._known.close()
        self._leave_store()

    def _take_marked(self) -> KeyPage:
        marked, self._marked = self._marked, set()
        return KeyPage(sorted(marked), None)

    def _is_notified(self) -> bool:
        return self._feed_key is not None and self._watches.feeds[self._feed_key].is_live

    def _seconds_to_pass(self) -> float:
        """Passes over a large scope are spaced out, so that they take a small share of the time."""
        if self._needs_full_pass or not self._store:
            gap = self._pass_took
        elif self._is_notified():
            gap = max(_RESYNC_SECONDS, 50 * self._pass_took)
        else:
            gap = max(self._store.plan.common.poll_interval, 4 * self._pass_took)
        return self._passed_at + gap - time.monotonic()

    async def _follow_reload(self) -> None:
        slot = self._service.registry.slot(self._name)
        store = slot.serving or await slot.store_when_tried(for_write=False)
        if store is self._store:
            return
        self._leave_store()
        space = self._scope.space
        self._store, self._feed_key, self._needs_full_pass = store, (id(store), space), True
        feeds = self._watches.feeds
        feed = feeds[self._feed_key] = feeds.get(self._feed_key) or Feed(store, space)
        feed.listeners.add(self.mark)
        groups, self._group_key = self._watches.groups, (id(store), repr(self._scope))
        if self._group_key not in groups:
            groups[self._group_key] = _Group(self._service, store, self._scope)
        groups[self._group_key].members.add(self)
        with contextlib.suppress(TimeoutError):  # a pass that starts before the feed has to be made again
            async with asyncio.timeout(_LONGEST_SLEEP):
                await feed.tried.wait()

    def _leave_store(self) -> None:
        if self._feed_key:
            feed = self._watches.feeds[self._feed_key]
            feed.listeners.discard(self.mark)
            if not feed.listeners:
                self._watches.feeds.pop(self._feed_key).close()
            group = self._watches.groups[self._group_key]
            group.members.discard(self)
            if not group.members:
                self._watches.groups.pop(self._group_key).reads.close()
            self._feed_key = None
