"""Queries and totals. A pipeline finds keys, and their values are then read a few megabytes at a time."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import msgspec
from pymongo.asynchronous.collection import AsyncCollection

from statecar.errors import StateError
from statecar.stores.base import Candidates, Read, Record
from statecar.stores.drivers.mongodb import indexes, statements, terms
from statecar.stores.drivers.mongodb.failures import translated
from statecar.stores.drivers.mongodb.pipelines import MOST_PLACES, Pipeline, Pipelines, Row, Stored
from statecar.stores.query import Selection, Totals

GetMany = Callable[[Sequence[str], Read], Awaitable[Sequence[Record | StateError | None]]]

_MOST_ROWS = 2000
_SPARE_ROWS = 50
"""So that a few loose rows cost no second pipeline."""
_MOST_LOOSE_IN_TOTALS = 1000
_FEW_KEYS = 1000
_EXACT = Context(prec=MAX_PREC)


class _Cursor(msgspec.Struct):
    kinds: list[Stored]
    """Those that are not yet exhausted."""
    last: Row | None = None
    unread: list[tuple[str, bool, str | None]] = []
    """Keys that were found, whether each is loose, and the ETag that it had then."""


class Selector:
    def __init__(
        self, collection: AsyncCollection[dict[str, Any]], selection: Selection, options: dict[str, Any]
    ) -> None:
        """`options` go with each command."""
        self._collection, self._selection, self._options = collection, selection, options
        self._pipelines = Pipelines(selection)
        self._kinds = [Stored.AS_TEXT, Stored.AS_BSON] if self._pipelines.index else [Stored.EITHER_WAY]

    async def page(self, cursor: str | None, get_many: GetMany) -> Candidates:
        state = msgspec.json.decode(cursor, type=_Cursor) if cursor else _Cursor(self._kinds)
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
        for kind in self._kinds:
            pipeline = self._pipelines.totals(kind, path, _MOST_LOOSE_IN_TOTALS + MOST_PLACES + 2)
            rows += await self._run(pipeline, await self._hint(kind, in_key_order=False))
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

    async def _find(self, state: _Cursor) -> None:
        """Adds a page or so to `state.unread`, and moves the state on."""
        kind, is_sorted = state.kinds[0], bool(self._pipelines.sort)
        limit = min(self._selection.limit + (_SPARE_ROWS if is_sorted else 0), _MOST_ROWS)
        if kind is Stored.AS_TEXT or (state.last and state.last["loose"]):
            limit = _MOST_ROWS
        pipeline = self._pipelines.rows(kind, state.last, limit)
        rows = await self._run(pipeline, await self._hint(kind, in_key_order=not is_sorted))
        for row in rows:
            etag = row.get("_etag")
            is_loose = row["loose"] or kind is Stored.AS_TEXT
            state.unread.append((row["_id"], is_loose, etag if isinstance(etag, str) else None))
        if len(rows) < limit:
            state.kinds, state.last = state.kinds[1:], None
        else:
            state.last = msgspec.to_builtins({**rows[-1], "_etag": None}, enc_hook=int)

    async def _hint(self, kind: Stored, *, in_key_order: bool) -> Any:
        """Many documents are read faster as they lie than through the index of keys."""
        if index := self._pipelines.index:
            return indexes.of_text(index) if kind is Stored.AS_TEXT else indexes.of_path(index)
        if in_key_order or self._selection.prefix != self._selection.root:
            return "_id_"
        keys = {"_id": statements.starting_with(self._selection.prefix)}
        beyond_few: Pipeline = [
            {"$match": keys},
            {"$project": {"_id": 1}},
            {"$skip": _FEW_KEYS},
            {"$limit": 1},
        ]
        return {"$natural": 1} if await self._run(beyond_few, "_id_") else "_id_"

    async def _run(self, pipeline: Pipeline, hint: Any) -> list[Row]:
        with translated(), indexes.relying_on(self._pipelines.index):
            found = await self._collection.aggregate(
                pipeline, hint=hint, allowDiskUse=True, batchSize=_MOST_ROWS + 1, **self._options
            )
            return await found.to_list()
