"""The methods of Dapr's pluggable state store."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from statecar.errors import BadRequest, NotSupported, TooLarge, TooManyOperations
from statecar.http2.request_headers import Headers
from statecar.pluggable import messages_pb2 as pb
from statecar.service.keyspace.scope import Scope
from statecar.service.query.search import search
from statecar.state.changes import Change
from statecar.state.keys import OUTBOX, PLAIN, Space, check_key
from statecar.state.limits import check_item_count
from statecar.state.options import overlaid
from statecar.state.reads import ReadOptions, Record, Result
from statecar.telemetry.tally import tally
from statecar.text import quote
from statecar.transport.common.records import drained, record_metadata
from statecar.transport.grpc.methods.state import in_parts, read_options, to_change
from statecar.transport.grpc.methods.table import Service
from statecar.transport.grpc.wire.framing import PREFIX, frame_merged
from statecar.transport.pluggable.calls import component_name
from statecar.transport.pluggable.daprd import Component, Daprd

_PACKAGE = "dapr.proto.components.v1"
# A failure of one of these can end daprd, so they are answered whatever state the sidecar is in.
starting = Service[Daprd](f"{_PACKAGE}.StateStore", needs_token=False)
limits = Service[Daprd](f"{_PACKAGE}.TransactionalStoreMultiMaxSize", needs_token=False)
state = Service[Daprd](f"{_PACKAGE}.StateStore")
transactions = Service[Daprd](f"{_PACKAGE}.TransactionalStateStore")
queries = Service[Daprd](f"{_PACKAGE}.QueriableStateStore")
SERVICES = (starting, limits, state, transactions, queries)

_MOST_REPLY_BYTES = 4 * 2**20
"""daprd takes no larger one from a socket, whatever its own max-body-size."""
_MOST_VALUE_BYTES = _MOST_REPLY_BYTES - 8 * 1024  # leaves room for a key, an ETag and an expiry
_MISSING_MARKER_PAUSE = 0.5
"""daprd asks for a failed transaction's marker for ever, and after ten seconds with no pause of its own."""
_AS_STORED = ReadOptions(latest=True, as_stored=True)

Item = pb.SetRequest | pb.DeleteRequest


@starting.add("Init", pb.InitRequest)
async def init(daprd: Daprd, request: pb.InitRequest, headers: Headers) -> None:
    """Definitions come from the sidecar's own source. daprd knows this field in only one spelling."""
    given = request.metadata.properties
    keys = given.get("primaryEncryptionKey", ""), given.get("secondaryEncryptionKey", "")
    daprd.keys.learn(component_name(headers), *keys)


@starting.add("Features", pb.Empty)
async def features(_daprd: Daprd, _request: pb.Empty, _headers: Headers) -> pb.FeaturesResponse:
    """All: daprd asks once, and an edit may change the store. A call that the store lacks is refused."""
    return pb.FeaturesResponse(features=["ETAG", "TRANSACTIONAL", "TTL", "QUERY_API"])


@limits.add("MultiMaxSize", pb.Empty)
async def multi_max_size(_daprd: Daprd, _request: pb.Empty, _headers: Headers) -> pb.MultiMaxSizeResponse:
    """No limit, for the same reason."""
    return pb.MultiMaxSizeResponse(max_size=-1)


@starting.add("Ping", pb.Empty)
async def ping(_daprd: Daprd, _request: pb.Empty, _headers: Headers) -> None:
    pass


@state.add("Get", pb.GetRequest, "ERR_STATE_GET", api=None)
async def get(daprd: Daprd, request: pb.GetRequest, headers: Headers) -> pb.GetResponse | None:
    component = daprd.component(headers)
    space, key = component.locate(request.key)
    options = read_options(request.consistency, request.metadata, headers)
    if space is PLAIN:
        record = await daprd.service.get(component.name, key, options)
    else:
        options = _AS_STORED if space is OUTBOX else options.with_metadata_applied()
        record = await daprd.service.get_in(component.name, key, options, space)
    if not record:
        if space is OUTBOX:
            tally().asked_wait = _MISSING_MARKER_PAUSE
            await asyncio.sleep(_MISSING_MARKER_PAUSE)
        return None
    reply = pb.GetResponse()  # its keyword arguments are slower
    reply.data = component.for_daprd(record.value, space)
    if record.expires_at:
        reply.metadata.update(record_metadata(record))
    if record.etag:
        reply.etag.value = record.etag
    return reply


@state.add("BulkGet", pb.BulkGetRequest, "ERR_STATE_BULK_GET", api=None)
async def bulk_get(daprd: Daprd, request: pb.BulkGetRequest, headers: Headers) -> bytes | None:
    check_item_count(len(items := request.items))
    if not items:
        return None
    component, sent_keys = daprd.component(headers), [item.key for item in items]
    spaces, keys = zip(*map(component.locate, sent_keys), strict=True)
    space = _the_one(spaces)
    options = read_options(items[0].consistency, items[0].metadata, headers)  # daprd gives each the same
    results = await daprd.service.get_many(component.name, keys, options, space)

    def part(rows: list[tuple[str, Result]]) -> pb.BulkGetResponse:
        reply = pb.BulkGetResponse()
        for key, found in rows:
            if isinstance(found, Record):
                data, etag = component.for_daprd(found.value, space), _etag(found)
                reply.items.add(key=key, data=data, etag=etag, metadata=record_metadata(found))
            else:
                reply.items.add(key=key, error=str(found or ""))
        return reply

    return _within_limit(frame_merged(map(part, in_parts(zip(sent_keys, drained(results), strict=True)))))


async def write(daprd: Daprd, request: Item, headers: Headers) -> None:
    component = daprd.component(headers)
    space, change = _located_change(component, request, headers)
    if space is PLAIN:
        await daprd.service.write(component.name, (change,))
    else:
        await _transact(daprd, component, [(space, change)])


async def bulk_write(
    daprd: Daprd, request: pb.BulkSetRequest | pb.BulkDeleteRequest, headers: Headers
) -> None:
    check_item_count(len(request.items))
    component = daprd.component(headers)
    located = [_located_change(component, item, headers) for item in request.items]
    if all(space is PLAIN for space, _ in located):
        await daprd.service.write(component.name, [change for _, change in located])
    else:
        await _transact(daprd, component, located)


state.add("Set", pb.SetRequest, "ERR_STATE_SAVE", api=None)(write)
state.add("Delete", pb.DeleteRequest, "ERR_STATE_DELETE", api=None)(write)
state.add("BulkSet", pb.BulkSetRequest, "ERR_STATE_SAVE", api=None)(bulk_write)
state.add("BulkDelete", pb.BulkDeleteRequest, "ERR_STATE_BULK_DELETE", api=None)(bulk_write)


@transactions.add("Transact", pb.TransactionalStateRequest, "ERR_STATE_TRANSACTION", api=None)
async def transact(daprd: Daprd, request: pb.TransactionalStateRequest, headers: Headers) -> None:
    check_item_count(len(request.operations), TooManyOperations)
    component = daprd.component(headers)
    items = (each.set if each.HasField("set") else each.delete for each in request.operations[:])
    located = [_located_change(component, item, headers) for item in items]
    if shared := dict(request.metadata):
        for _, change in located:
            change.metadata = overlaid(shared, change.metadata) if change.metadata else shared
    await _transact(daprd, component, located)


@queries.add("Query", pb.QueryRequest, "ERR_STATE_QUERY", api=None)
async def query(daprd: Daprd, request: pb.QueryRequest, headers: Headers) -> bytes:
    scope = Scope.of(dict(request.metadata))
    if scope.actor_type:
        raise NotSupported(
            "daprd would cut the actor's id off each key: query actor state on Statecar's own port"
        )
    page = await search(daprd.service, component_name(headers), _as_json(request.query), scope)

    def part(rows: list[tuple[str, Record]]) -> pb.QueryResponse:
        """daprd queries no store that it encrypts, and takes a key with no prefix as it is."""
        items = (pb.QueryItem(key=key, data=record.value, etag=_etag(record)) for key, record in rows)
        return pb.QueryResponse(items=items)

    parts: Iterator[pb.QueryResponse] = map(part, in_parts(drained(page.rows)))
    last = pb.QueryResponse(token=page.token, metadata={"keysRead": str(page.keys_read)})
    return _within_limit(frame_merged(chain(parts, [last])))


async def _transact(daprd: Daprd, component: Component, located: Sequence[tuple[Space, Change]]) -> None:
    markers = [change for space, change in located if space is OUTBOX]
    changes = [change for space, change in located if space is not OUTBOX]
    space = _the_one(space for space, _ in located if space is not OUTBOX)
    # daprd adds a marker for each save. Without one it has no outbox, as it has not loaded that edit.
    is_published = markers or all(change.value is None for change in changes)
    await daprd.service.transact_in(component.name, changes, None, space, markers if is_published else None)


def _located_change(component: Component, item: Item, headers: Headers) -> tuple[Space, Change]:
    space, key = component.locate(item.key)
    value = None
    if isinstance(item, pb.SetRequest):
        if len(value := item.value) > _MOST_VALUE_BYTES:
            raise TooLarge(
                f"the value of {quote(key)} is over the size limit of {_MOST_VALUE_BYTES} bytes, "
                "the most that daprd can read back"
            )
        value = component.from_daprd(value, space)
    # daprd is a Go client, so an ETag is checked even beside last-write: it may come from Dapr's Go SDK.
    change = to_change(item, value, headers)
    change.key = key
    if space is PLAIN:
        check_key(key)
    return space, change


def _the_one(spaces: Iterable[Space]) -> Space:
    space, *others = set(spaces) or {PLAIN}
    if others:
        raise BadRequest("one request must not mix actor state with other keys")
    return space


def _etag(record: Record) -> pb.Etag | None:
    return pb.Etag(value=record.etag) if record.etag else None


def _as_json(parsed: pb.Query) -> bytes:
    """The query as the app wrote it."""
    sort = [{"key": each.key, "order": "DESC" if each.order else "ASC"} for each in parsed.sort]
    page = {"limit": parsed.pagination.limit, "token": parsed.pagination.token}
    written_filter = {name: msgspec.Raw(each.value) for name, each in parsed.filter.items()}
    return msgspec.json.encode({"filter": written_filter, "sort": sort, "page": page})


def _within_limit(framed: bytes) -> bytes:
    if len(framed) - PREFIX.size > _MOST_REPLY_BYTES:
        raise TooLarge(f"the values are over daprd's reply limit of {_MOST_REPLY_BYTES} bytes: ask for fewer")
    return framed
