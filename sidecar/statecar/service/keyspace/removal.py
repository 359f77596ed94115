"""Delete by prefix. It is not atomic, and can be run again after a failure."""

from collections.abc import Mapping

from statecar.errors import BadRequest, BulkFailure, OutcomeUnknown, PartialWrite, StateError
from statecar.service.calls import Effect
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.state.changes import Change
from statecar.state.store import Store
from statecar.telemetry.tally import tally


async def delete_prefix(service: StateService, name: str, scope: Scope) -> int:
    if not scope.prefix:
        raise BadRequest("the prefix must not be empty")
    with BudgetedScan(service, name, scope) as scan:
        return await _delete_each(service, name, scope, scan)


async def _delete_each(service: StateService, name: str, scope: Scope, scan: BudgetedScan) -> int:
    deleted = 0

    def check_allowed(store: Store) -> None:
        if not (store.plan.prefix or scope.actor_type or store.plan.common.delete_by_prefix):
            raise BadRequest(
                "with keyPrefix none the keys may be another app's: "
                'add allowDeleteByPrefix: "true" to the Component to delete them by prefix'
            )

    async def delete(change: Change) -> None:
        async def attempt(store: Store) -> None:
            await store.write(store.prepare(change, scope.space))

        nonlocal deleted
        await scan.pin.run(name, "bulk_delete", Effect.PLAIN_WRITE, attempt, scope.retry)
        deleted += 1

    async def confirm(store: Store) -> None:
        await store.confirm_writes(scope.consistency, scope.space)

    store = await service.calls.writable_store(name, scope.retry)
    check_allowed(store)
    scan.pin.hold(store)
    try:
        async for page in scan.pages():
            tally().keys_read += len(page.keys)
            changes = [
                Change(
                    key,
                    None,
                    consistency=scope.consistency,
                    metadata=_metadata(scope, page.partitions.get(key)),
                )
                for key in dict.fromkeys(page.keys)
            ]
            await service.bulk.write_each(name, changes, delete)
        if scope.consistency:  # an earlier call may have deleted keys with no quorum
            await scan.pin.run(name, "bulk_delete", Effect.PLAIN_WRITE, confirm, scope.retry)
    except StateError as error:
        causes = [cause for _, cause in error.failures] if isinstance(error, BulkFailure) else [error]
        if deleted:
            raise PartialWrite(f"{deleted} keys were deleted, and then: {causes[0]}") from None
        raise next((cause for cause in causes if isinstance(cause, OutcomeUnknown)), causes[0]) from None
    return deleted


def _metadata(scope: Scope, partition: str | None) -> Mapping[str, str]:
    return {**scope.metadata, "partitionKey": partition} if partition else scope.metadata
