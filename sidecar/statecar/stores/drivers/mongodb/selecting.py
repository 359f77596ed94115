"""Queries and totals. A pipeline finds keys, and their values are then read a few megabytes at a time."""

import enum
import functools
from collections.abc import Awaitable, Callable, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import msgspec
from pymongo.asynchronous.collection import AsyncCollection

from statecar.errors import StateError
from statecar.stores.base import Candidates, Read, Record
from statecar.stores.drivers.mongodb import indexes, terms
from statecar.stores.drivers.mongodb.failures import translated
from statecar.stores.drivers.mongodb.indexes import Part
from statecar.stores.drivers.mongodb.pipelines import (
    LOOSE_KINDS,
    MOST_PLACES,
    Pipeline,
    Pipelines,
    Row,
    Stored,
)
from statecar.stores.drivers.mongodb.windows import Edge, Window
from statecar.stores.query import Selection, Totals

GetMany = Callable[[Sequence[str], Read], Awaitable[Sequence[Record | StateError | None]]]

_MOST_ROWS = 2000
_SPARE_ROWS = 50
"""So that a few loose rows cost no second pipeline."""
_MOST_LOOSE_IN_TOTALS = 1000
_FEW_KEYS = 1000
_EXACT = Context(prec=MAX_PREC)


class _Route(enum.Enum):
    """How MongoDB reaches the documents."""

    BY_KEY = enum.auto()
    AS_THEY_LIE = enum.auto()
    """For many documents, that is faster than through the index of keys."""
    BY_FILTER = enum.auto()
    BY_SORT = enum.auto()


_KINDS = {
    _Route.BY_KEY: (Stored.EITHER_WAY,),
    _Route.AS_THEY_LIE: (Stored.EITHER_WAY,),
    _Route.BY_FILTER: (Stored.AS_TEXT, Stored.AS_BSON),
    _Route.BY_SORT: (Stored.AS_TEXT, Stored.WITH_ARRAY, Stored.AS_BSON),
}
_PARTS = {Stored.AS_TEXT: Part.TEXT, Stored.WITH_ARRAY: Part.ARRAYS}


class _Cursor(msgspec.Struct):
    route: _Route
    kinds: list[Stored]
    """Those that are not yet exhausted."""
    window: Window | None = None
    is_window_spent: bool = False
    last: Row | None = None
    unread: list[tuple[str, bool, str | None]] = []
    """Keys that were found, whether each is loose, and the ETag that it had then."""


class Selector:
    def __init__(
        self, collection: AsyncCollection[dict[str, Any]], selection: Selection, options: dict[str, Any]
    ) -> None:
        """`options` go with each command."""
        self._collection, self._selection, self._options = collection, selection, options
        pipelines = self._pipelines = Pipelines(selection)
        self._indexes = {
            _Route.BY_FILTER: indexes.for_filter(selection.indexes, pipelines.filter.narrowed_paths),
            _Route.BY_SORT: indexes.for_sort(selection.indexes, pipelines.sort[0].path)
            if pipelines.sort
            else None,
        }

    async def page(self, cursor: str | None, get_many: GetMany) -> Candidates:
        async with self._selection.searching():
            state = msgspec.json.decode(cursor, type=_Cursor) if cursor else await self._start()
            while state.kinds and not state.unread:
                await self._find(state)
        page, selection, unread = Candidates(), self._selection, state.unread
        if unread:
            count = selection.limit + sum(is_loose for _, is_loose, _ in unread)
            keys = [key for key, _, _ in unread[:count]]
            results = await get_many(keys, Read(strong=selection.strong, max_bytes=selection.max_bytes))
            for (key, is_loose, etag), found in zip(unread, results, strict=False):
                if found is not None:
                    is_in_place = not is_loose and isinstance(found, Record) and found.etag == etag
                    (page.ordered if is_in_place else page.loose).append((key, found))
            del unread[: len(results)]
        if unread or state.kinds:
            page.cursor = msgspec.json.encode(state).decode()
        return page

    async def totals(self, path: str) -> Totals | None:
        if not (self._pipelines.filter.is_exact and terms.can_follow(path)):
            return None
        rows: list[Row] = []
        route = await self._route(in_key_order=False)
        for kind in _KINDS[route]:
            pipeline = self._pipelines.totals(kind, path, _MOST_LOOSE_IN_TOTALS + MOST_PLACES + 2)
            rows += await self._run(pipeline, route, _PARTS.get(kind))
        loose = [row["_id"] for row in rows if isinstance(row["_id"], str)]
        if len(loose) > _MOST_LOOSE_IN_TOTALS:
            return None
        groups = [row for row in rows if not isinstance(row["_id"], str)]
        sums, least, most = (
            [
                _EXACT.quantize(row[word].to_decimal(), Decimal(f"1e-{row['_id']}"))
                for row in groups
                if row["numbers"]
            ]
            for word in ("sum", "min", "max")
        )
        return Totals(
            count=sum(row["count"] for row in groups),
            numbers=sum(row["numbers"] for row in groups),
            sum=functools.reduce(_EXACT.add, sums, Decimal(0)),
            least=min(least, default=None),
            most=max(most, default=None),
            loose=loose,
        )

    async def _start(self) -> _Cursor:
        pipelines = self._pipelines
        route = await self._route(in_key_order=not pipelines.sort)
        state = _Cursor(route, list(_KINDS[route]))
        # With no index, finding an edge is one more pass. That pays if most documents would be sorted.
        is_broad = route is _Route.AS_THEY_LIE and not pipelines.filter.rough
        if pipelines.sorted_field and (route is _Route.BY_SORT or is_broad):
            state.window = await self._window_after(None, route)
        return state

    async def _route(self, *, in_key_order: bool) -> _Route:
        async def has_many(route: _Route) -> bool:
            pipeline = self._pipelines.beyond_few(_FEW_KEYS, matches=route is _Route.BY_FILTER)
            return bool(await self._run(pipeline, route))

        selection, has_sort_index = self._selection, self._indexes[_Route.BY_SORT]
        if self._indexes[_Route.BY_FILTER]:
            return _Route.BY_SORT if has_sort_index and await has_many(_Route.BY_FILTER) else _Route.BY_FILTER
        if in_key_order or not await has_many(_Route.BY_KEY):
            return _Route.BY_KEY
        if has_sort_index:
            return _Route.BY_SORT
        return _Route.AS_THEY_LIE if selection.prefix == selection.root else _Route.BY_KEY

    async def _window_after(self, edge: Edge | None, route: _Route) -> Window:
        start = self._pipelines.first_edge() if edge is None else edge
        found = await self._run(self._pipelines.edge(start, min(self._selection.limit, _MOST_ROWS)), route)
        end = (
            _plain(found[0]["scalar"]) if found and found[0]["rank"] in (terms.NUMBER, terms.STRING) else None
        )
        key = self._pipelines.sort[0]
        reaches_missing = (end if key.descending else start) is None
        if reaches_missing and route is _Route.BY_SORT and "." not in key.path:
            return Window(edge, end, bool(await self._run(self._pipelines.any_list(), route, Part.LISTS)))
        return Window(edge, end)

    async def _find(self, state: _Cursor) -> None:
        """Adds a page or so to `state.unread`, and moves the state on."""
        kind, window = state.kinds[0], state.window
        if window and state.is_window_spent:
            window = state.window = await self._window_after(window.end, state.route)
        limit = min(self._selection.limit + (_SPARE_ROWS if self._pipelines.sort else 0), _MOST_ROWS)
        if kind in LOOSE_KINDS or (state.last and state.last["loose"]):
            limit = _MOST_ROWS
        rows = await self._run(
            self._pipelines.rows(kind, state.last, limit, window), state.route, _PARTS.get(kind)
        )
        for row in rows:
            etag = row.get("_etag")
            state.unread.append((row["_id"], row["loose"], etag if isinstance(etag, str) else None))
        state.last = _plain({**rows[-1], "_etag": None}) if len(rows) == limit else None
        has_more_windows = kind not in LOOSE_KINDS and window is not None and window.end is not None
        state.is_window_spent = has_more_windows and state.last is None
        if state.last is None and not has_more_windows:
            del state.kinds[0]

    async def _run(self, pipeline: Pipeline, route: _Route, part: Part | None = None) -> list[Row]:
        hint: Any = {"$natural": 1} if route is _Route.AS_THEY_LIE else "_id_"
        if index := self._indexes.get(route):
            of_values = Part.LAST_PATH if route is _Route.BY_SORT else Part.FIRST_PATH
            hint = indexes.name_of(index, part or of_values)
        with translated(), indexes.relying_on(index):
            found = await self._collection.aggregate(
                pipeline, hint=hint, allowDiskUse=True, batchSize=_MOST_ROWS + 1, **self._options
            )
            return await found.to_list()


def _plain(found: Any) -> Any:
    """With no `bson.Int64`, which a cursor cannot hold."""
    return msgspec.to_builtins(found, enc_hook=int)
