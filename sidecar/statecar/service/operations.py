"""The one implementation of each state operation. Transports only translate to and from these calls."""

from collections.abc import Awaitable, Sequence

from statecar.components.registry import Registry
from statecar.errors import (
    Conflict,
    TooManyOperations,
)
from statecar.service.bulk import BulkWriter
from statecar.service.calls import Calls, Effect
from statecar.service.pin import Pin
from statecar.service.updates.decision import Operation
from statecar.service.updates.updater import Updater
from statecar.state.changes import Change, apply_metadata, conflict_of, is_conditional
from statecar.state.keys import PLAIN, Space, check_key, check_length
from statecar.state.limits import DEFAULT_MAX_BODY_BYTES, check_item_count
from statecar.state.reads import PLAIN_READ, ReadOptions, Record, Result
from statecar.state.retries import RetryPolicy
from statecar.state.store import Store, Write


class StateService:
    def __init__(self, registry: Registry, max_value_bytes: int = DEFAULT_MAX_BODY_BYTES) -> None:
        self.registry = registry
        self.calls = Calls(registry)
        self.bulk = BulkWriter(registry.budget)
        self.updater = Updater(self, max_value_bytes)

    def get(self, name: str, key: str, options: ReadOptions = PLAIN_READ) -> Awaitable[Record | None]:
        check_key(key)
        if options is PLAIN_READ:
            return self.calls.run(name, "get", Effect.READ, lambda store: store.get(key))
        return self.get_in(name, key, options.with_metadata_applied() if options.metadata else options, PLAIN)

    async def get_many(
        self, name: str, keys: Sequence[str], options: ReadOptions = PLAIN_READ, space: Space = PLAIN
    ) -> list[Result]:
        """One result for each key, in order."""
        check_item_count(len(keys))
        for key in keys if space is PLAIN else ():
            check_key(key)
        if options.metadata:
            options = options.with_metadata_applied()

        return await self.calls.run(
            name, "bulk_get", Effect.READ, lambda store: store.get_many(keys, options, space), options.retry
        )

    async def write(self, name: str, changes: Sequence[Change]) -> list[str | None]:
        """Saves or deletes each on its own. Returns the new ETags, with None for a delete."""
        if len(changes) == 1:
            (change,) = changes
            check_key(change.key)
            if change.metadata and apply_metadata(change):
                return [await self.updater.write_if(name, change, None)]
            # Only under the user's own policy is a write that may have landed sent again.
            calls = Pin(self.calls) if change.retry or self.registry.has_retry_policies else self.calls
            try:
                return [
                    await _write_one(calls, name, change, "set" if change.value is not None else "delete")
                ]
            except Conflict:
                raise conflict_of(change) from None

        check_item_count(len(changes))
        is_guarded = False
        for change in changes:
            check_key(change.key)
            if change.metadata:
                is_guarded |= apply_metadata(change)
        # Bad input in any item must write nothing, so all are checked first.
        store = await self.calls.writable_store(name, _first_retry(changes))
        prepared = {id(change): (store, store.prepare(change)) for change in changes}
        if is_guarded:
            del prepared
            return await self.updater.write_each(name, changes)
        pin = Pin(self.calls)

        async def write_item(change: Change) -> str | None:
            operation = "set" if change.value is not None else "bulk_delete"
            try:
                return await _write_one(pin, name, change, operation, prepared[id(change)])
            except Conflict:
                raise conflict_of(change) from None

        return await self.bulk.write_each(name, changes, write_item)

    async def transact(self, name: str, changes: Sequence[Change], retry: RetryPolicy | None = None) -> None:
        for change in changes:
            check_key(change.key)
        await self.transact_in(name, changes, retry, PLAIN)

    async def get_actor_state(
        self, actor_type: str, actor_id: str, key: str, options: ReadOptions = PLAIN_READ
    ) -> Record | None:
        check_length(key, "key")
        actor = Space.of_actor(actor_type, actor_id)
        if options.metadata:
            options = options.with_metadata_applied()
        return await self.get_in(self.registry.actor_store(), key, options, actor)

    async def transact_actor_state(
        self, actor_type: str, actor_id: str, changes: Sequence[Change], retry: RetryPolicy | None = None
    ) -> None:
        actor = Space.of_actor(actor_type, actor_id)
        for change in changes:
            check_length(change.key, "key")
        await self.transact_in(self.registry.actor_store(), changes, retry, actor)

    def get_in(self, name: str, key: str, options: ReadOptions, space: Space) -> Awaitable[Record | None]:
        """For a key and options that have been checked."""
        return self.calls.run(
            name, "get", Effect.READ, lambda store: store.get(key, options, space), options.retry
        )

    async def transact_in(
        self,
        name: str,
        changes: Sequence[Change],
        retry: RetryPolicy | None,
        space: Space,
        markers: Sequence[Change] | None = None,
    ) -> None:
        """For keys that have been checked. `markers` are as for `Store.transact`."""
        check_item_count(len(changes), TooManyOperations)
        for change in changes:
            if change.metadata and apply_metadata(change):
                await self.updater.transact(name, list(map(Operation, changes)), retry, space, markers)
                return
        await self.calls.run(
            name,
            "transaction",
            Effect.CONDITIONAL_WRITE,
            lambda store: store.transact(changes, space, markers),
            retry or _first_retry(changes),
        )


def _write_one(
    calls: Calls | Pin, name: str, change: Change, operation: str, prepared: tuple[Store, Write] | None = None
) -> Awaitable[str | None]:
    """`prepared` holds for as long as no edit has replaced its store."""

    def attempt(store: Store) -> Awaitable[str | None]:
        return store.write(prepared[1] if prepared and prepared[0] is store else store.prepare(change))

    conditional = (change.etag or change.concurrency) and is_conditional(change)
    effect = Effect.CONDITIONAL_WRITE if conditional else Effect.PLAIN_WRITE
    return calls.run(name, operation, effect, attempt, change.retry)


def _first_retry(changes: Sequence[Change]) -> RetryPolicy | None:
    return next((change.retry for change in changes if change.retry), None)
