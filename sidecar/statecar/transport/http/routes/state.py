"""Dapr's state and actor state routes, and bulk delete."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from msgspec import UNSET, Raw

from statecar.components.definitions.configuration import Api
from statecar.errors import BadRequest, StateError, TooManyOperations, UnknownOperation
from statecar.state.budget import Use
from statecar.state.changes import Change
from statecar.state.conditions import Condition
from statecar.state.limits import (
    FEW_ITEMS,
    ITEM_BYTES,
    MAX_ESCAPED_REPLY_BYTES,
    MAX_ITEMS,
    check_item_count,
    check_reply_size,
)
from statecar.state.options import GUARDS, RETRY, WRITE_OPTIONS, options_in
from statecar.state.reads import PLAIN_READ, ReadOptions, Record, Result
from statecar.transport.common.records import as_json, drained, record_metadata
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import JSON, Reply, json_reply
from statecar.transport.http.request import Request
from statecar.transport.http.routes.bodies import (
    Body,
    BulkGet,
    BulkItem,
    Item,
    Metadata,
    Operation,
    Saved,
    Transaction,
    merge_metadata,
)
from statecar.transport.http.routes.conditions import fold_into
from statecar.transport.http.routes.operations import ANY_TRANSACTION, TransactionResults, as_operation
from statecar.transport.http.routes.operations import Result as OperationResult
from statecar.transport.http.routes.routing import Router
from statecar.transport.http.routes.streams import unless_caller_leaves
from statecar.transport.http.routes.unapplied import refuse_body

router = Router()

CONDITIONS = ("If-Match", "If-None-Match")
WRITE_HEADERS = (*CONDITIONS, "Idempotency-Key")
GUARD_PARAMETERS = tuple(f"metadata.{name}" for name in GUARDS)
DONE = {204: ("Done", None)}
_VALUE = {
    200: ("The value, as it was saved", Any),
    204: ("There is no such key", None),
    304: ("`If-None-Match` has its ETag", None),
}
_OPTIONS_IN_METADATA = frozenset(map(str.lower, ("consistency", *RETRY)))
# Go sends an empty slice as null.
_ITEMS: Body[list[Item] | None] = Body(list[Item] | None)
_OPERATIONS: Body[list[Operation] | None] = Body(list[Operation] | None)
_TRANSACTION = Body(Transaction, skips_unknown=False)
_BULK_GET = Body(BulkGet)


@router.add(
    "GET",
    "/v1.0/state/{store}/{key}",
    error_code="ERR_STATE_GET",
    replies=_VALUE,
    query=("consistency", *RETRY),
    headers=CONDITIONS,
    only_reads=True,
)
async def get_state(sidecar: Sidecar, request: Request, store: str, key: str) -> Reply:
    """Read one key. The `ETag` header has its ETag."""
    record = await sidecar.service.get(store, key, _read_options(request) if request.query else PLAIN_READ)
    return _value_if(request.condition, key, record) if request.condition else value_reply(record)


@router.add(
    "POST PUT",
    "/v1.0/state/{store}",
    error_code="ERR_STATE_SAVE",
    body=_ITEMS.kind,
    replies={**DONE, 200: ("The new ETags, with `Prefer: return=representation`", list[Saved])},
    query=("metadata.ttlInSeconds", "concurrency", "consistency", *RETRY, *GUARD_PARAMETERS),
    headers=(*WRITE_HEADERS, "Prefer"),
)
async def save_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Save each item on its own. A save of one item returns its new `ETag`, and may have a condition."""
    items = _ITEMS.decode(request.json_text()) or ()
    if (count := len(items)) > FEW_ITEMS and not request.has_item_room:
        del items
        return await _with_item_room(save_state, count, store, sidecar, request, store)
    changes = [item.as_change(True, request.metadata) for item in items]
    del items
    if request.query or request.condition:
        etags = await _write(sidecar, request, store, changes)
    else:
        etags = await sidecar.service.write(store, changes)
    if b"prefer" in request.headers and b"return=representation" in request.headers[b"prefer"]:
        reply = json_reply([Saved(change.key, etag) for change, etag in zip(changes, etags, strict=True)])
    else:
        reply = Reply(204)
    if len(etags) == 1 and etags[0]:
        reply.headers.append((b"etag", etags[0].encode()))
    return reply


@router.add(
    "DELETE",
    "/v1.0/state/{store}/{key}",
    error_code="ERR_STATE_DELETE",
    replies=DONE,
    query=("concurrency", "consistency", *RETRY, *GUARD_PARAMETERS),
    headers=WRITE_HEADERS,
)
async def delete_state(sidecar: Sidecar, request: Request, store: str, key: str) -> Reply:
    """Delete one key."""
    if request.size:
        refuse_body(request.body, "write the ETag in If-Match, and options in the query string")
    await _write(sidecar, request, store, [Change(key, None, metadata=request.metadata)])
    return Reply(204)


@router.add(
    "POST PUT",
    "/v1.0/state/{store}/bulk",
    error_code="ERR_STATE_BULK_GET",
    body=_BULK_GET.kind,
    replies={200: ("One item for each key, in order", list[BulkItem])},
    query=("consistency", *RETRY),
    only_reads=True,
)
async def get_bulk_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Read several keys."""
    body = _BULK_GET.decode(request.json_text())
    if (count := len(body.keys or ())) > FEW_ITEMS and not request.has_item_room:
        del body
        return await _with_item_room(get_bulk_state, count, store, sidecar, request, store)
    keys = body.keys or []
    metadata = merge_metadata(body.metadata, request.metadata)
    found = await sidecar.service.get_many(
        store, keys, ReadOptions(request.query.get("consistency"), metadata, request.retry)
    )
    return json_reply(bulk_items(zip(keys, drained(found), strict=True)))


@router.add(
    "POST PUT",
    "/v1.0/state/{store}/transaction",
    error_code="ERR_STATE_TRANSACTION",
    body=_TRANSACTION.kind,
    replies={**DONE, 200: ("The new values, if there is an increment or a patch", TransactionResults)},
    query=("concurrency", "consistency", *RETRY, *GUARD_PARAMETERS),
    headers=WRITE_HEADERS,
)
async def execute_transaction(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Apply all of the operations, or none. Each is an upsert, delete, increment, patch or check."""
    try:
        body = _TRANSACTION.decode(request.json_text())
    except BadRequest:  # it may have the fields of an increment, a patch or a check
        return await _execute_any_transaction(sidecar, request, store)
    if (count := len(body.operations or ())) > FEW_ITEMS and not request.has_item_room:
        del body
        return await _with_item_room(execute_transaction, count, store, sidecar, request, store)
    try:
        changes = [operation.as_change(request.metadata) for operation in body.operations or ()]
    except UnknownOperation:
        del body
        return await _execute_any_transaction(sidecar, request, store)
    _share_metadata(_for_transaction(changes, request), body.metadata)
    del body
    await sidecar.service.transact(store, changes)
    return Reply(204)


async def _execute_any_transaction(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Decodes each operation by its kind, which would slow a transaction of only upserts and deletes."""
    body = ANY_TRANSACTION.decode(request.json_text())
    if (count := len(body.operations or ())) > FEW_ITEMS and not request.has_item_room:
        del body
        return await _with_item_room(_execute_any_transaction, count, store, sidecar, request, store)
    check_item_count(count, TooManyOperations)
    operations = [as_operation(each, request.metadata) for each in body.operations or ()]
    changes = [operation.change for operation in operations]
    _share_metadata(_for_transaction(changes, request), body.metadata)
    del body
    if not any(each.edit or each.only_checks for each in operations):
        await sidecar.service.transact(store, changes)
        return Reply(204)
    shown = await unless_caller_leaves(request, sidecar.updater.transact(store, operations), writes=True)
    results = [
        OperationResult(change.key, Raw(value) if value else UNSET)
        for change, value in zip(changes, shown, strict=True)
    ]
    return json_reply(TransactionResults(results)) if any(shown) else Reply(204)


def _share_metadata(changes: list[Change], metadata: Metadata | None) -> None:
    if metadata and (shared := merge_metadata(metadata, {})):
        for change in changes:
            change.metadata = merge_metadata({**shared}, change.metadata)


@router.add(
    "POST PUT",
    "/statecar/v1/{store}/delete",
    error_code="ERR_STATE_BULK_DELETE",
    body=_ITEMS.kind,
    replies=DONE,
    query=("concurrency", "consistency", *RETRY, *GUARD_PARAMETERS),
    headers=WRITE_HEADERS,
)
async def delete_bulk_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Delete each item on its own."""
    items = _ITEMS.decode(request.json_text()) or ()
    if (count := len(items)) > FEW_ITEMS and not request.has_item_room:
        del items
        return await _with_item_room(delete_bulk_state, count, store, sidecar, request, store)
    changes = [item.as_change(False, request.metadata) for item in items]
    del items
    await _write(sidecar, request, store, changes)
    return Reply(204)


@router.add(
    "GET",
    "/v1.0/actors/{type}/{id}/state/{key}",
    error_code="ERR_ACTOR_STATE_GET",
    apis=[Api.ACTORS],
    replies=_VALUE,
    query=("consistency", *RETRY),
    headers=CONDITIONS,
    only_reads=True,
)
async def get_actor_state(sidecar: Sidecar, request: Request, kind: str, actor: str, key: str) -> Reply:
    """Read one key of an actor, from the store that has `actorStateStore`."""
    record = await sidecar.service.get_actor_state(kind, actor, key, _read_options(request))
    record = record if record and record.value else None
    return _value_if(request.condition, key, record) if request.condition else value_reply(record)


@router.add(
    "POST PUT",
    "/v1.0/actors/{type}/{id}/state",
    error_code="ERR_ACTOR_STATE_TRANSACTION_SAVE",
    apis=[Api.ACTORS],
    body=_OPERATIONS.kind,
    replies=DONE,
    query=("concurrency", "consistency", *RETRY, *GUARD_PARAMETERS),
    headers=WRITE_HEADERS,
)
async def execute_actor_transaction(sidecar: Sidecar, request: Request, kind: str, actor: str) -> Reply:
    """Apply all of the operations to an actor's state, or none. The actor need not be active."""
    operations = _OPERATIONS.decode(request.json_text()) or ()
    if (count := len(operations)) > FEW_ITEMS and not request.has_item_room:
        del operations
        return await _with_item_room(execute_actor_transaction, count, None, sidecar, request, kind, actor)
    changes = [operation.as_change(request.metadata) for operation in operations]
    del operations
    await sidecar.service.transact_actor_state(kind, actor, _for_transaction(changes, request))
    return Reply(204)


async def _with_item_room(
    handler: Callable[..., Awaitable[Reply]],
    count: int,
    store: str | None,
    sidecar: Sidecar,
    request: Request,
    *path: str,
) -> Reply:
    """Runs the handler again once its items have room. It drops them first, so only their text waits."""
    with sidecar.claim(Use.ITEMS, store) as room:
        if count <= MAX_ITEMS:  # more are refused at once
            await room.resize(count * ITEM_BYTES)
        request.has_item_room = True
        return await handler(sidecar, request, *path)


def add_request_options(changes: list[Change], request: Request) -> Condition | None:
    """The request's options stand in for those that an item lacks. Returns a condition that is left over."""
    if query := request.query:
        retry = request.retry
        for change in changes:
            if change.metadata is not request.metadata:
                _take_own_options(change, request)
            change.concurrency = change.concurrency or query.get("concurrency")
            change.consistency = change.consistency or query.get("consistency")
            change.retry = change.retry or retry
    return fold_into(changes, request.condition) if request.condition else None


def _take_own_options(change: Change, request: Request) -> None:
    """Those in the item's own metadata, which beat the query string as its `options` do."""
    own = {
        name: value
        for name, value in change.metadata.items()
        if name.lower() in _OPTIONS_IN_METADATA and request.metadata.get(name) != value
    }
    consistency, retry = options_in(own, WRITE_OPTIONS)
    change.consistency, change.retry = change.consistency or consistency, change.retry or retry


async def _write(sidecar: Sidecar, request: Request, store: str, changes: list[Change]) -> list[str | None]:
    if condition := add_request_options(changes, request):
        writing = sidecar.updater.write_if(store, changes[0], condition)
        return [await unless_caller_leaves(request, writing, writes=True)]
    return await sidecar.service.write(store, changes)


def _for_transaction(changes: list[Change], request: Request) -> list[Change]:
    if add_request_options(changes, request):
        raise BadRequest("a transaction takes only If-Match with one ETag, or If-None-Match: * on an upsert")
    return changes


def _read_options(request: Request) -> ReadOptions:
    return ReadOptions(request.query.get("consistency"), request.metadata, request.retry)


def _value_if(condition: Condition, key: str, record: Record | None) -> Reply:
    Condition(condition.among).check(key, record)
    reply = value_reply(record)
    if condition.not_among and condition.not_among.include(record):
        return Reply(304, b"", [header for header in reply.headers if header is not JSON])
    return reply


def value_reply(record: Record | None) -> Reply:
    if record is None:
        return Reply(204)
    headers = [JSON, (b"etag", record.etag.encode())] if record.etag else [JSON]
    if record.expires_at:
        headers += [
            (f"metadata.{name}".encode(), value.encode()) for name, value in record_metadata(record).items()
        ]
    return Reply(200, record.value, headers)


def bulk_items(rows: Iterable[tuple[str, Result]]) -> list[BulkItem]:
    items, size = [], 0
    for key, found in rows:
        items.append(item := bulk_item(key, found))
        check_reply_size(size := size + len(item.data or b""), MAX_ESCAPED_REPLY_BYTES)
    return items


def bulk_item(key: str, found: Record | StateError | None) -> BulkItem:
    if not isinstance(found, Record):
        return BulkItem(key, error=str(found) if found else None)
    data, encoding = as_json(found.value)
    if not (encoding or found.expires_at):
        return BulkItem(key, data, found.etag)
    metadata = record_metadata(found) | ({"encoding": encoding} if encoding else {})
    return BulkItem(key, data, found.etag, metadata)
