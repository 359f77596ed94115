"""Dapr's state and actor state methods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from statecar.components.definitions.configuration import Api
from statecar.errors import TooManyOperations, UnknownOperation
from statecar.http2.request_headers import Headers
from statecar.service.keyspace.scope import Scope
from statecar.service.query.search import search
from statecar.state.changes import Change
from statecar.state.limits import check_item_count
from statecar.state.options import RETRY, WRITE_OPTIONS, misplaced, overlaid
from statecar.state.reads import PLAIN_READ, ReadOptions, Record, Result
from statecar.state.retries import RetryPolicy, request_policy
from statecar.text import quote
from statecar.transport.common.records import drained, record_metadata
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.methods.table import DAPR_SERVICE, Service
from statecar.transport.grpc.wire.framing import frame_merged

if TYPE_CHECKING:
    from statecar.pluggable import messages_pb2 as pluggable

    _Item = pb.StateItem | pb.DeleteStateRequest | pluggable.SetRequest | pluggable.DeleteRequest

R = TypeVar("R", bound=Result)

service = Service[Sidecar](DAPR_SERVICE)

_PART_BYTES = 2**20
_CONCURRENCY = {0: None, 1: "first-write", 2: "last-write"}
_CONSISTENCY = {0: None, 1: "eventual", 2: "strong"}
_RETRY = [name.lower().encode() for name in RETRY]
_MISPLACED = {
    **{name.lower().encode(): name for name in WRITE_OPTIONS if name not in (*RETRY, "contentType")},
    **dict.fromkeys((b"if-match", b"if-unmodified-since"), "etag"),
    b"if-none-match": "concurrency",
    b"idempotency-key": "idempotencyKey",
}
_NOTABLE = frozenset({*_RETRY, *_MISPLACED})


@service.add("GetState", pb.GetStateRequest, "ERR_STATE_GET")
async def get_state(
    sidecar: Sidecar, request: pb.GetStateRequest, headers: Headers
) -> pb.GetStateResponse | None:
    options = read_options(request.consistency, request.metadata, headers)
    if not (record := await sidecar.service.get(request.store_name, request.key, options)):
        return None
    reply = pb.GetStateResponse()  # its keyword arguments are slower
    reply.data, reply.etag = record.value, record.etag or ""
    if record.expires_at:
        reply.metadata.update(record_metadata(record))
    return reply


@service.add("GetBulkState", pb.GetBulkStateRequest, "ERR_STATE_BULK_GET")
async def get_bulk_state(sidecar: Sidecar, request: pb.GetBulkStateRequest, headers: Headers) -> bytes:
    check_item_count(len(request.keys))
    keys = list(request.keys)
    options = read_options(pb.CONSISTENCY_UNSPECIFIED, request.metadata, headers)
    results = await sidecar.service.get_many(request.store_name, keys, options)
    return frame_merged(map(_bulk_reply, in_parts(zip(keys, drained(results), strict=True))))


@service.add("SaveState", pb.StateItemsRequest, "ERR_STATE_SAVE")
async def save_state(sidecar: Sidecar, request: pb.StateItemsRequest, headers: Headers) -> None:
    changes: Sequence[Change]
    if len(items := request.states) == 1:
        changes = (to_change(item := items[0], item.value, headers),)
    else:
        check_item_count(len(items))
        changes = [to_change(each, each.value, headers) for each in items[:]]  # a list is quicker
    if not _NOTABLE.isdisjoint(headers):
        changes = _with_retry(changes, headers)
    await sidecar.service.write(request.store_name, changes)


@service.add("DeleteState", pb.DeleteStateRequest, "ERR_STATE_DELETE")
async def delete_state(sidecar: Sidecar, request: pb.DeleteStateRequest, headers: Headers) -> None:
    await sidecar.service.write(request.store_name, _with_retry([to_change(request, None, headers)], headers))


@service.add("DeleteBulkState", pb.StateItemsRequest, "ERR_STATE_BULK_DELETE")
async def delete_bulk_state(sidecar: Sidecar, request: pb.StateItemsRequest, headers: Headers) -> None:
    check_item_count(len(request.states))
    changes = [to_change(item, None, headers) for item in request.states]
    await sidecar.service.write(request.store_name, _with_retry(changes, headers))


@service.add("ExecuteStateTransaction", pb.ExecuteStateTransactionRequest, "ERR_STATE_TRANSACTION")
async def execute_transaction(
    sidecar: Sidecar, request: pb.ExecuteStateTransactionRequest, headers: Headers
) -> None:
    check_item_count(len(request.operations), TooManyOperations)
    changes = []
    for each in request.operations[:]:
        item = each.request
        changes.append(to_change(item, item.value if _is_upsert(each.operation_type) else None, headers))
    if shared := dict(request.metadata):
        for change in changes:
            change.metadata = overlaid(shared, change.metadata) if change.metadata else shared
    await sidecar.service.transact(request.store_name, changes, _retry(headers))


@service.add("QueryStateAlpha1", pb.QueryStateRequest, "ERR_STATE_QUERY", Api.QUERY)
async def query_state(sidecar: Sidecar, request: pb.QueryStateRequest, headers: Headers) -> bytes:
    scope = Scope.of(dict(request.metadata), retry=_retry(headers))
    if scope.actor_type:
        sidecar.policy.check("grpc", [Api.ACTORS])
    page = await search(sidecar.service, request.store_name, request.query.encode(), scope)
    parts = map(_query_reply, in_parts(drained(page.rows)))
    last = pb.QueryStateResponse(token=page.token, metadata={"keysRead": str(page.keys_read)})
    return frame_merged(chain(parts, [last]))


@service.add("GetActorState", pb.GetActorStateRequest, "ERR_ACTOR_STATE_GET", Api.ACTORS)
async def get_actor_state(
    sidecar: Sidecar, request: pb.GetActorStateRequest, headers: Headers
) -> pb.GetActorStateResponse | None:
    record = await sidecar.service.get_actor_state(
        request.actor_type, request.actor_id, request.key, ReadOptions(retry=_retry(headers))
    )
    return pb.GetActorStateResponse(data=record.value, metadata=record_metadata(record)) if record else None


@service.add(
    "ExecuteActorStateTransaction",
    pb.ExecuteActorStateTransactionRequest,
    "ERR_ACTOR_STATE_TRANSACTION_SAVE",
    Api.ACTORS,
)
async def execute_actor_transaction(
    sidecar: Sidecar, request: pb.ExecuteActorStateTransactionRequest, headers: Headers
) -> None:
    check_item_count(len(request.operations), TooManyOperations)
    changes = []
    for each in request.operations:
        value = each.value.value if _is_upsert(each.operation_type) else None
        changes.append(Change(each.key, value, metadata=dict(each.metadata)))
    await sidecar.service.transact_actor_state(request.actor_type, request.actor_id, changes, _retry(headers))


def in_parts(rows: Iterable[tuple[str, R]]) -> Iterator[list[tuple[str, R]]]:
    part, size = [], 0
    for row in rows:
        part.append(row)
        if isinstance(found := row[1], Record) and (size := size + len(found.value)) > _PART_BYTES:
            yield part
            part, size = [], 0
    yield part


def _bulk_reply(rows: list[tuple[str, Result]]) -> pb.GetBulkStateResponse:
    reply = pb.GetBulkStateResponse()
    for key, found in rows:
        if isinstance(found, Record):
            metadata = record_metadata(found) if found.expires_at else None
            reply.items.add(key=key, data=found.value, etag=found.etag, metadata=metadata)
        else:
            reply.items.add(key=key, error=str(found or ""))
    return reply


def _query_reply(rows: list[tuple[str, Record]]) -> pb.QueryStateResponse:
    reply = pb.QueryStateResponse()
    for key, record in rows:
        reply.results.add(key=key, data=record.value, etag=record.etag)
    return reply


def to_change(item: "_Item", value: bytes | None, headers: Headers) -> Change:
    change = Change(item.key, value)
    if item.HasField("etag"):
        change.etag = item.etag.value or None
    if metadata := item.metadata:
        change.metadata = dict(metadata)
    if item.HasField("options"):
        options = item.options
        change.concurrency = _word(_CONCURRENCY, options.concurrency)
        change.consistency = _word(_CONSISTENCY, options.consistency)
        # Dapr's Go SDK asks for last-write by default, even beside an ETag that its caller wants checked.
        if change.concurrency == "last-write" and b"grpc-go" in headers.get(b"user-agent", b""):
            change.concurrency = None
    return change


def _is_upsert(operation: str) -> bool:
    if operation == "upsert":
        return True
    word = operation.strip().lower()
    if word not in ("upsert", "delete"):
        raise UnknownOperation(f"operation type {quote(operation)} not supported: use upsert or delete")
    return word == "upsert"


def _word(words: Mapping[int, str | None], number: int) -> str | None:
    """An unknown number is passed on, for the service to refuse."""
    return words[number] if number in words else str(number)


def read_options(consistency: int, metadata: Mapping[str, str], headers: Headers) -> ReadOptions:
    retry = _retry(headers)
    if not (consistency or metadata or retry):
        return PLAIN_READ
    return ReadOptions(_word(_CONSISTENCY, consistency), dict(metadata), retry)


def _retry(headers: Headers) -> RetryPolicy | None:
    """Each method asks for this, so it also refuses the options that call metadata cannot carry."""
    if _NOTABLE.isdisjoint(headers):
        return None
    for name, option in _MISPLACED.items():
        if headers.get(name):
            raise misplaced("call metadata", name.decode(), option)
    interval, threshold, pattern = (headers.get(name, b"").decode("latin-1") for name in _RETRY)
    return request_policy(interval, threshold, pattern)


def _with_retry(changes: Sequence[Change], headers: Headers) -> Sequence[Change]:
    if retry := _retry(headers):
        for change in changes:
            change.retry = retry
    return changes
