"""Query, and the routes that Dapr lacks: patch, increment, list, delete by prefix, watch and aggregate."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from statecar import text
from statecar.components.definitions.configuration import Api
from statecar.errors import BadRequest, StateError
from statecar.service.keyspace.listing import DEFAULT_LIMIT, list_keys
from statecar.service.keyspace.removal import delete_prefix
from statecar.service.keyspace.scan import KeyOrder
from statecar.service.keyspace.scope import Scope
from statecar.service.query.aggregate import aggregate
from statecar.service.query.search import search
from statecar.service.updates import edits
from statecar.state.changes import Change
from statecar.state.options import RETRY
from statecar.state.reads import Record
from statecar.stores import documents
from statecar.transport.common.failures import describe
from statecar.transport.common.records import drained
from statecar.transport.common.reporting import labels_of
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import JSON, Reply, failure_reply, json_reply
from statecar.transport.http.request import Request
from statecar.transport.http.routes.bodies import BulkItem
from statecar.transport.http.routes.operations import INCREMENT, Increment
from statecar.transport.http.routes.routing import Router
from statecar.transport.http.routes.state import (
    GUARD_PARAMETERS,
    WRITE_HEADERS,
    add_request_options,
    bulk_item,
    bulk_items,
    value_reply,
)
from statecar.transport.http.routes.streams import event, event_stream, in_pieces, unless_caller_leaves
from statecar.transport.http.routes.unapplied import refuse_body, refuse_guards

router = Router()

_SCOPE = ("prefix", "actorType", "actorKey", "consistency", *RETRY)
_LIST = ("limit", "token", "start", "end", "reverse", "values", *_SCOPE)
_WATCH = ("synced", "key", *_SCOPE)
_UPDATE = ("metadata.ttlInSeconds", "concurrency", "consistency", *RETRY, *GUARD_PARAMETERS)
# These show what a query would, so they need its permission as well.
_SCANS = (Api.STATE, Api.QUERY)
_PATCH_TYPES = {
    b"application/merge-patch+json": edits.merge_patch,
    b"application/json-patch+json": edits.json_patch,
}


class Incremented(msgspec.Struct):
    value: msgspec.Raw
    etag: str | None


class Deleted(msgspec.Struct):
    deleted: int


class Results(msgspec.Struct, omit_defaults=True):
    results: list[BulkItem]
    token: str | None = None
    metadata: dict[str, str] = {}


class Listing(msgspec.Struct, omit_defaults=True):
    keys: list[str]
    results: list[BulkItem] | None = None
    token: str | None = None


class Sort(msgspec.Struct):
    key: str
    order: str = "ASC"


class Paging(msgspec.Struct):
    limit: int = 0
    token: str = ""


class Query(msgspec.Struct):
    filter: dict[str, Any] = {}
    sort: list[Sort] = []
    page: Paging | None = None


class Aggregate(msgspec.Struct, rename="camel"):
    filter: dict[str, Any] = {}
    path: str = ""
    group_by: str | None = None


@router.add(
    "PATCH",
    "/v1.0/state/{store}/{key}",
    error_code="ERR_STATE_SAVE",
    body=Any,
    body_types=[media.decode() for media in _PATCH_TYPES],
    replies={200: ("The new value; the `ETag` header has its ETag", Any)},
    query=_UPDATE,
    headers=WRITE_HEADERS,
)
async def patch_state(sidecar: Sidecar, request: Request, store: str, key: str) -> Reply:
    """Change part of a JSON value atomically, and keep its expiry."""
    media_type = request.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type not in _PATCH_TYPES:
        raise BadRequest(f"set Content-Type to {b' or '.join(_PATCH_TYPES).decode()}")
    edit = _PATCH_TYPES[media_type](request.json_text())
    return value_reply(
        await _update(sidecar, request, store, Change(key, None, metadata=request.metadata), edit)
    )


@router.add(
    "POST PUT",
    "/statecar/v1/{store}/increment",
    error_code="ERR_STATE_SAVE",
    body=Increment,
    replies={200: ("The new value", Incremented)},
    query=_UPDATE,
    headers=WRITE_HEADERS,
)
async def increment_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Add to a number atomically, within `min` and `max`, and keep its expiry. An absent one counts as 0."""
    operation = INCREMENT.decode(request.json_text()).as_operation(request.metadata)
    assert operation.edit
    record = await _update(sidecar, request, store, operation.change, operation.edit)
    reply = json_reply(Incremented(msgspec.Raw(record.value), record.etag))
    reply.headers.append((b"etag", (record.etag or "").encode()))
    return reply


@router.add(
    "GET",
    "/statecar/v1/{store}/keys",
    error_code="ERR_STATE_LIST",
    apis=_SCANS,
    replies={200: ("A page, which may be short; the last has no token", Listing)},
    query=_LIST,
    only_reads=True,
)
async def list_state_keys(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """List keys from `start` to before `end`, and with `values=true` their values."""
    try:
        limit = text.integer(request.query.get("limit") or str(DEFAULT_LIMIT))
    except ValueError as error:
        raise BadRequest(f"limit {error}") from None
    query, values = request.query, _switch(request, "values")
    order = KeyOrder(query.get("start", ""), query.get("end") or None, _switch(request, "reverse"))
    scope, token = _scope(sidecar, request), query.get("token")
    page = await list_keys(sidecar.service, store, scope, limit, token, order=order, values=values)
    results = bulk_items(zip(page.keys, drained(page.values), strict=True)) if values else None
    return json_reply(Listing(page.keys, results, page.token))


@router.add(
    "DELETE",
    "/statecar/v1/{store}/keys",
    error_code="ERR_STATE_BULK_DELETE",
    replies={200: ("How many keys were deleted", Deleted)},
    query=_SCOPE,
)
async def delete_state_keys(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Delete every key that starts with a prefix."""
    refuse_body(request.body, "write the prefix in the query string")
    refuse_guards(request.metadata)
    for name, value in request.query.items():  # skipping a filter that was meant would delete too much
        if not value and name.removeprefix("metadata.") in ("actortype", "actorkey"):
            raise BadRequest(f"the parameter {text.quote(name)} is empty: give it a value, or leave it out")
    deleting = delete_prefix(sidecar.service, store, _scope(sidecar, request))
    return json_reply(Deleted(await unless_caller_leaves(request, deleting, writes=True)))


@router.add(
    "GET",
    "/statecar/v1/{store}/watch",
    error_code="ERR_STATE_WATCH",
    apis=_SCANS,
    replies={200: ("Server-sent events `put` and `delete`, with no end", None)},
    query=_WATCH,
)
async def watch_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """The current state, and then its changes. With `synced=true`, an event `synced` comes between."""
    scope = dataclasses.replace(_scope(sidecar, request), key=request.query.get("key"))
    events = _events(sidecar, store, scope, text.is_true(request.query.get("synced", "")))
    first = await unless_caller_leaves(request, anext(events))
    return event_stream(first, events, request, sidecar.draining)


@router.add(
    "POST PUT",
    "/v1.0-alpha1/state/{store}/query",
    error_code="ERR_STATE_QUERY",
    apis=[Api.QUERY],
    body=Query,
    replies={200: ("A page; the last has no token", Results), 204: ("Nothing matches", None)},
    query=_SCOPE,
)
async def query_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Filter, sort and page this app's values."""
    body = request.json_text()
    page = await unless_caller_leaves(request, search(sidecar.service, store, body, _scope(sidecar, request)))
    if not page.rows:
        return Reply(204, b"", [(b"metadata.keysread", b"%d" % page.keys_read)])
    return json_reply(Results(bulk_items(drained(page.rows)), page.token, {"keysRead": str(page.keys_read)}))


@router.add(
    "POST PUT",
    "/statecar/v1/{store}/aggregate",
    error_code="ERR_STATE_QUERY",
    apis=_SCANS,
    body=Aggregate,
    replies={200: ("`count`, `numbers`, `sum`, `avg`, `min` and `max`; or `groups` of them", dict[str, Any])},
    query=_SCOPE,
)
async def aggregate_state(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Total the numbers at a path, over the values that match a filter."""
    body = request.json_text()
    totals = await unless_caller_leaves(
        request, aggregate(sidecar.service, store, body, _scope(sidecar, request))
    )
    return Reply(200, documents.encode(totals), [JSON])


def _scope(sidecar: Sidecar, request: Request) -> Scope:
    scope = Scope.of(request.metadata, request.query, request.retry)
    if scope.actor_type:
        sidecar.policy.check("http", [Api.ACTORS])
    return scope


def _switch(request: Request, name: str) -> bool:
    try:
        return name in request.query and text.boolean(request.query[name])
    except ValueError as error:
        raise BadRequest(f"{name} {error}") from None


async def _update(sidecar: Sidecar, request: Request, store: str, change: Change, edit: edits.Edit) -> Record:
    condition = add_request_options([change], request)
    return await unless_caller_leaves(
        request, sidecar.updater.update(store, change, edit, condition), writes=True
    )


async def _events(sidecar: Sidecar, store: str, scope: Scope, says_synced: bool) -> AsyncGenerator[bytes]:
    apis = (*_SCANS, Api.ACTORS) if scope.actor_type else _SCANS
    started = False
    async with contextlib.aclosing(sidecar.watches.watch(store, scope)) as changes:
        try:
            async for batch in changes:
                sidecar.policy.check("http", apis)  # the Configuration may have changed
                started = True
                if batch is None:
                    yield event("synced", b"{}") if says_synced else b": synced\n\n"
                else:
                    for piece in in_pieces(state.event(_change_event) for state in batch):
                        yield piece
        except StateError as error:
            if not started:
                raise
            failure = describe(error, "ERR_STATE_WATCH")
            sidecar.reporter.count(labels_of(failure), store)
            yield event("error", failure_reply(failure).body)


def _change_event(key: str, found: Record | StateError | None) -> bytes:
    data: dict[str, Any] = {"key": key}
    if isinstance(found, Record):
        item = bulk_item(key, found)
        data |= {"value": item.data, "etag": item.etag} | (
            {"metadata": item.metadata} if item.metadata else {}
        )
    elif found:
        data["error"] = str(found)
    return event("put" if found else "delete", msgspec.json.encode(data))
