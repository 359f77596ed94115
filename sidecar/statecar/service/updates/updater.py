"""The writes that depend on something: a key's current state, a lock, or not having been made before."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from statecar.errors import BadRequest, TooManyOperations
from statecar.service.bulk import BulkWriter
from statecar.service.calls import Calls
from statecar.service.pin import Pin
from statecar.service.updates.attempts import Attempts
from statecar.service.updates.decision import Operation
from statecar.service.updates.edits import Edit
from statecar.service.updates.receipts import Receipts
from statecar.service.updates.step import Outcome, Step
from statecar.state.changes import Change, apply_metadata, metadata_value
from statecar.state.conditions import Condition
from statecar.state.keys import PLAIN, Space, check_key
from statecar.state.limits import check_item_count
from statecar.state.reads import Record
from statecar.state.retries import RetryPolicy


class Service(Protocol):
    calls: Calls
    bulk: BulkWriter


class Updater:
    def __init__(self, service: Service, max_value_bytes: int) -> None:
        self.attempts = Attempts(service.calls)
        self._service = service
        self._max_value_bytes = max_value_bytes

    async def update(
        self, name: str, request: Change, edit: Edit, condition: Condition | None = None
    ) -> Record:
        """`request` has the key and the options, and no value. Returns what the edit shows, and the ETag."""
        outcome = await self._alone(name, Operation(request, edit, condition))
        return Record(outcome.shown[0] or b"", outcome.etag)

    async def write_if(self, name: str, change: Change, condition: Condition | None) -> str | None:
        """A save or delete that needs more than one ETag. Returns the new ETag of a save."""
        return (await self._alone(name, Operation(change, None, condition))).etag

    async def write_each(self, name: str, changes: Sequence[Change]) -> list[str | None]:
        """A bulk write that has been checked. The items that have one idempotency key are one request."""
        steps = {id(change): Step([Operation(change)], self._max_value_bytes) for change in changes}
        requests: defaultdict[str, list[Step]] = defaultdict(list)
        for step in steps.values():
            if key := _idempotency_key(step.operations):
                requests[key].append(step)
        pin, retry = Pin(self._service.calls), next((each.retry for each in changes if each.retry), None)
        for key, its_steps in requests.items():
            receipts = Receipts(key, [step.operations for step in its_steps], PLAIN)
            for number, step in enumerate(its_steps):
                step.receipts, step.number = receipts, number
            if len(its_steps) > 1:  # claims the key, or refuses the whole request
                await self.attempts.settle(name, "update", partial(receipts.read, step=0), (), retry, pin)

        async def write(change: Change) -> str | None:
            return (await self._run(name, steps[id(change)], change.retry, pin)).etag

        return await self._service.bulk.write_each(name, changes, write)

    async def transact(
        self,
        name: str,
        operations: Sequence[Operation],
        retry: RetryPolicy | None = None,
        space: Space = PLAIN,
        markers: Sequence[Change] | None = None,
    ) -> list[bytes | None]:
        """For each operation that is an edit, what it shows. Only plain keys are checked here."""
        check_item_count(len(operations), TooManyOperations)
        for each in operations:
            if space is PLAIN:
                check_key(each.change.key)
            apply_metadata(each.change)
            retry = retry or each.change.retry
        step = Step(operations, self._max_value_bytes, space, True, markers, _receipts(operations, space))
        return (await self._run(name, step, retry)).shown

    async def _alone(self, name: str, operation: Operation) -> Outcome:
        check_key(operation.change.key)
        apply_metadata(operation.change)
        step = Step([operation], self._max_value_bytes, receipts=_receipts([operation], PLAIN))
        return await self._run(name, step, operation.change.retry)

    async def _run(self, name: str, step: Step, retry: RetryPolicy | None, pin: Pin | None = None) -> Outcome:
        run = self.attempts.settle if step.receipts else self.attempts.repeat
        operation = "transaction" if step.is_transaction else "update"
        return await run(name, operation, step.attempt, step.contended, retry, pin)


def _receipts(operations: Sequence[Operation], space: Space) -> Receipts | None:
    return Receipts(key, [operations], space) if (key := _idempotency_key(operations)) else None


def _idempotency_key(operations: Sequence[Operation]) -> str:
    keys = {metadata_value(each.change.metadata, "idempotencykey").strip() for each in operations} - {""}
    if len(keys) > 1:
        raise BadRequest("a transaction has one idempotencyKey, but its operations give several")
    return keys.pop() if keys else ""
