"""Queries. A statement finds ids, and another then reads their values, a few megabytes at a time.

The default indexing policy serves ORDER BY on one property. So Cosmos DB orders only the rows that have a
number at the first sort path. The other rows, and rows that tie, are loose.
"""

import enum
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

import msgspec

from statecar.errors import BadRequest, StateError, UnreadableValue
from statecar.stores._shared.escaped_names import Names
from statecar.stores.base import Candidates, Record
from statecar.stores.documents import is_number
from statecar.stores.drivers.cosmosdb.conditions import Conditions, is_exact_number, place_of
from statecar.stores.query import Selection

Query = Callable[[str, dict[str, Any]], AsyncGenerator[dict[str, Any], None]]
Decode = Callable[[Mapping[str, Any]], Record]

_MOST_ROWS = 1000
_MOST_READS = 100


class _Stage(enum.Enum):
    UNORDERED = enum.auto()
    """The rows with no number to sort by."""
    NUMBERS = enum.auto()
    TIES = enum.auto()
    """The rows with the last number, which the limit may have cut short."""
    UNINDEXED_NUMBERS = enum.auto()
    DONE = enum.auto()


class _Found(msgspec.Struct, array_like=True):
    key: str
    etag: str | None = None
    """Set if it is in order."""


class _Cursor(msgspec.Struct):
    stage: _Stage = _Stage.UNORDERED
    last_id: str = ""
    last_number: float | None = None
    last_of_ties: _Found | None = None
    unread: list[_Found] = []
    reads: int = _MOST_READS
    """How many values to ask for at once."""


class Selector:
    def __init__(self, selection: Selection, names: Names, query: Query, decode: Decode) -> None:
        self._selection, self._names, self._query, self._decode = selection, names, query, decode
        self._conditions = Conditions(selection.filter)
        self._sorted_by = place_of(selection.sort[0].path) if selection.sort else None

    async def page(self, cursor: str | None) -> Candidates | None:
        state = msgspec.json.decode(cursor, type=_Cursor) if cursor else _Cursor()
        if cursor is None and not (self._conditions.text or self._sorted_by):
            return None
        if cursor is None and not self._selection.sort and self._selection.limit <= _MOST_ROWS:
            if not await self._find_all_in_key_order(state):
                return None  # with so many matches, a scan soon fills its page
        elif not state.unread:
            await self._find(state)
            if cursor is None and not state.unread and state.stage is _Stage.NUMBERS:
                await self._find(state)  # the limit is larger on a second page
        page = await self._read(state)
        if state.unread or state.stage is not _Stage.DONE:
            page.cursor = msgspec.json.encode(state).decode()
        return page

    async def _find_all_in_key_order(self, state: _Cursor) -> bool:
        rows, after = await self._rows([], {}, "c.id", _MOST_ROWS), self._selection.after
        found = [each for row in rows if (each := self._found(row, is_in_order=True))]
        state.unread = sorted((each for each in found if not after or each.key > after.key), key=_key)
        state.stage = _Stage.DONE
        return len(rows) < _MOST_ROWS

    async def _find(self, state: _Cursor) -> None:
        if not (place := self._sorted_by):
            await self._find_by_id(state, [], _Stage.DONE)
        elif state.stage is _Stage.UNORDERED:
            await self._find_by_id(state, [f"NOT {is_exact_number(place)}"], _Stage.NUMBERS)
        elif state.stage is _Stage.TIES:
            await self._find_by_id(state, [f"{place} = @number"], _Stage.NUMBERS)
        elif state.stage is _Stage.UNINDEXED_NUMBERS:
            await self._find_by_id(state, [is_exact_number(place)], _Stage.DONE)
        else:
            try:
                await self._find_by_number(state, place)
            except BadRequest:  # the indexing policy leaves the path out
                state.stage = _Stage.UNINDEXED_NUMBERS

    async def _find_by_id(self, state: _Cursor, tests: list[str], following: _Stage) -> None:
        parameters = {"@after": state.last_id, "@number": state.last_number}
        rows = await self._rows([*tests, "c.id > @after"], parameters, "c.id", _MOST_ROWS)
        last = state.last_of_ties
        state.unread += [
            each for row in rows if (each := self._found(row)) and not (last and last.key == each.key)
        ]
        if len(rows) == _MOST_ROWS:
            state.last_id = rows[-1]["id"]
        else:
            state.unread += [last] if last else []
            state.stage, state.last_id, state.last_of_ties = following, "", None

    async def _find_by_number(self, state: _Cursor, place: str) -> None:
        """Of the rows with one number, the last is in order: every row that is yet to come is beyond it."""
        selection, tests, start = self._selection, [is_exact_number(place)], state.last_number
        beyond, direction = ("<", "DESC") if selection.sort[0].descending else (">", "ASC")
        if start is not None:
            tests.append(f"{place} {beyond} @number")
        elif selection.after and is_number(number := selection.after.values[0]) and -1e300 < number < 1e300:
            start = float(number)
            tests.append(f"{place} {beyond}= @number")
        limit = min(selection.limit + 2, _MOST_ROWS)
        rows = await self._rows(
            tests, {"@number": start}, f"{place} {direction}", limit, f", {place} AS sortedBy"
        )
        is_cut_short = len(rows) == limit
        for row, following in zip(rows, [*rows[1:], None], strict=False):
            if is_cut_short and row["sortedBy"] == rows[-1]["sortedBy"]:
                break
            is_last = following is None or following["sortedBy"] != row["sortedBy"]
            if found := self._found(row, is_in_order=is_last):
                state.unread.append(found)
        state.stage = _Stage.TIES if is_cut_short else _Stage.DONE
        if is_cut_short:
            state.last_number, state.last_of_ties = (
                rows[-1]["sortedBy"],
                self._found(rows[-1], is_in_order=True),
            )

    async def _rows(
        self, tests: list[str], parameters: dict[str, Any], order: str, limit: int, more_columns: str = ""
    ) -> list[dict[str, Any]]:
        prefix, conditions = self._selection.prefix, self._conditions
        tests = ["(STARTSWITH(c.id, @prefix) OR STARTSWITH(c.id, @escaped))", *tests]
        where = " AND ".join(filter(None, [*tests, conditions.text]))
        parameters = {name: value for name, value in parameters.items() if name in where}
        found = self._query(
            f"SELECT TOP {limit} c.id, c._etag{more_columns} FROM c WHERE {where} ORDER BY {order}",
            {
                "@prefix": prefix,
                "@escaped": self._names.escaped_start(prefix),
                **conditions.parameters,
                **parameters,
            },
        )
        return [row async for row in found]

    def _found(self, row: dict[str, Any], *, is_in_order: bool = False) -> _Found | None:
        key = self._names.key(row["id"])
        if not key or not key.startswith(self._selection.prefix) or "||" in key[len(self._selection.root) :]:
            return None
        return _Found(key, row["_etag"].strip('"') if is_in_order else None)

    async def _read(self, state: _Cursor) -> Candidates:
        """Takes the first keys off the list, unless their values turn out too large to read together."""
        page, loose = Candidates(), sum(found.etag is None for found in state.unread)
        if not (batch := state.unread[: min(self._selection.limit + loose, state.reads)]):
            return page
        if (results := await self._values([found.key for found in batch])) is None:
            state.reads = max(len(batch) // 4, 1)
            return page
        for found in batch:
            if (result := results.get(found.key)) is not None:
                is_in_place = isinstance(result, Record) and result.etag == found.etag
                (page.ordered if is_in_place else page.loose).append((found.key, result))
        del state.unread[: len(batch)]
        state.reads = min(2 * state.reads, _MOST_READS)
        return page

    async def _values(self, keys: list[str]) -> dict[str, Record | StateError] | None:
        """Partitions can share an id. As in a listing, the key's own partition counts then."""
        key_of = {self._names.of(key): key for key in keys}
        parameters = {f"@id{number}": name for number, name in enumerate(key_of)}
        text = f"SELECT * FROM c WHERE c.id IN ({', '.join(parameters)})"
        results: dict[str, Record | StateError] = {}
        size = 0
        async with aclosing(self._query(text, parameters)) as documents:
            async for document in documents:
                if (key := key_of[document["id"]]) in results and document.get("partitionKey") != key:
                    continue
                try:
                    results[key] = record = self._decode(document)
                    size += len(record.value)
                except UnreadableValue as error:
                    results[key] = error
                if size > self._selection.max_bytes and len(keys) > 1:
                    return None
        return results


def _key(found: _Found) -> str:
    return found.key
