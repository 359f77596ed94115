"""Queries, totals and key ranges on a SQL database.

A statement finds keys, and `get_many` then reads their values, a few megabytes at a time. So the database
sorts no values, and large values make it repeat no work.
"""

import asyncio
import contextlib
import enum
import functools
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Generic

import msgspec

from statecar.errors import Misconfigured
from statecar.stores._shared import sql_codes as codes
from statecar.stores._shared.sql_dialect import Dialect, all_of, any_of
from statecar.stores._shared.sql_filter import SqlFilter, can_translate
from statecar.stores._shared.sql_statements import LOOSE, SURE, Place, Statements
from statecar.stores.base import Candidates, Driver, KeyPage, Read, Record, SettingsT
from statecar.stores.query import Index, IndexOutOfStep, KeyRange, Selection, Totals

_MOST_ROWS = 2000
_SPARE_ROWS = 200
"""So that a few loose rows cost no second statement."""
_MOST_LOOSE_IN_TOTALS = 1000


class Hint(enum.Enum):
    """What a driver may want to know of a statement."""

    IN_KEY_ORDER = enum.auto()
    SELDOM_FINDS = enum.auto()


Fetch = Callable[[str, Hint | None], Awaitable[Sequence[Sequence[Any]]]]


class _Stage(enum.Enum):
    UNJUDGED_IN_INDEX = enum.auto()
    LOOSE_ROWS = enum.auto()
    IN_ORDER = enum.auto()
    DONE = enum.auto()


class _Cursor(msgspec.Struct):
    stage: _Stage
    last: Place | None = None
    unread: list[tuple[str, str | None]] = []
    """Keys that were found. One that is in order has the ETag that it had then."""

    def enter(self, stage: _Stage, last: Place | None = None) -> None:
        self.stage, self.last = stage, last


class SelectingDriver(Driver[SettingsT], Generic[SettingsT]):
    dialect: Dialect

    def __init__(self, settings: SettingsT, most_at_once: int) -> None:
        """`most_at_once` bounds the statements that use no index, so that they leave room for other calls."""
        super().__init__(settings)
        self._scans = asyncio.Semaphore(most_at_once)

    @abstractmethod
    def statements(self, index: Index | None, strong: bool) -> AbstractAsyncContextManager[Fetch]:
        """Runs a few that only read. Raises `Misconfigured` if the database lacks the index."""

    async def can_judge(self) -> bool:
        """Whether this server can read JSON as the dialect needs."""
        return True

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        async with self.statements(None, strong) as fetch:
            rows = await fetch(self.dialect.key_range(keys, limit), Hint.IN_KEY_ORDER)
        return KeyPage([key for key, live in rows if live], rows[-1][0] if len(rows) == limit else None)

    async def select(self, selection: Selection, cursor: str | None) -> Candidates | None:
        if cursor is None and not await self._can_select(selection, [key.path for key in selection.sort]):
            return None
        state = msgspec.json.decode(cursor, type=_Cursor) if cursor else None
        if state is None or not state.unread:
            statements = Statements(self.dialect, selection)
            index = statements.filter.index
            state = state or _Cursor(_Stage.UNJUDGED_IN_INDEX if index else _Stage.IN_ORDER)
            async with selection.searching(), self._using(index, selection.strong) as fetch:
                await _find(fetch, statements, state, selection)
        page = await self._read(state.unread, selection)
        if state.unread or state.stage is not _Stage.DONE:
            page.cursor = msgspec.json.encode(state).decode()
        return page

    async def totals(self, selection: Selection, path: str) -> Totals | None:
        if not await self._can_select(selection, [path]):
            return None
        if not (where := SqlFilter(self.dialect, selection)).is_exact:
            return None
        async with self._using(where.index, selection.strong) as fetch:
            return _add_up(await fetch(_totals_statement(self.dialect, where, path), None))

    async def _can_select(self, selection: Selection, other_paths: Sequence[str]) -> bool:
        return (
            await self.can_judge()
            and can_translate(self.dialect, selection, other_paths)
            and not SqlFilter(self.dialect, selection).is_slower_than_a_scan
        )

    @contextlib.asynccontextmanager
    async def _using(self, index: Index | None, strong: bool) -> AsyncIterator[Fetch]:
        try:
            async with (
                contextlib.nullcontext() if index else self._scans,
                self.statements(index, strong) as fetch,
            ):
                yield fetch
        except Misconfigured as error:
            raise (IndexOutOfStep(index, str(error)) if index else error) from None

    async def _read(self, unread: list[tuple[str, str | None]], selection: Selection) -> Candidates:
        """Takes the first keys off the list."""
        page = Candidates()
        if not unread:
            return page
        loose = sum(etag is None for _, etag in unread)
        keys = [key for key, _ in unread[: selection.limit + loose]]
        results = await self.get_many(keys, Read(strong=selection.strong, max_bytes=selection.max_bytes))
        for (key, etag), found in zip(unread, results, strict=False):
            if found is not None:
                is_in_place = isinstance(found, Record) and etag is not None and found.etag == etag
                (page.ordered if is_in_place else page.loose).append((key, found))
        del unread[: len(results)]
        return page


async def _find(fetch: Fetch, statements: Statements, state: _Cursor, selection: Selection) -> None:
    """Adds a page or so to `state.unread`, and moves the state on."""
    limit = min(selection.limit, _MOST_ROWS)
    is_at_start = state.stage is _Stage.UNJUDGED_IN_INDEX and not state.last
    if is_at_start and not await fetch(statements.any_unjudged_in_index(), Hint.SELDOM_FINDS):
        state.enter(_Stage.IN_ORDER)
    if state.stage is not _Stage.IN_ORDER:
        is_loose = state.stage is _Stage.LOOSE_ROWS
        statement = statements.loose_rows if is_loose else statements.unjudged_in_index
        hint = Hint.IN_KEY_ORDER if is_loose else None
        rows = await fetch(statement(state.last.key if state.last else None, _MOST_ROWS), hint)
        state.unread += [(key, None) for key, _ in rows]
        if len(rows) == _MOST_ROWS:
            state.last = Place([], rows[-1][0])
            return
        state.enter(_Stage.IN_ORDER, Place([SURE], None) if is_loose else None)

    limit += _SPARE_ROWS if statements.starts_with_loose_rows else 0
    edges = await fetch(finder, None) if (finder := statements.edge(state.last, limit)) else []
    edge = bytes(edges[0][0]) if edges else None
    rows = await fetch(
        statements.in_order(state.last, limit, edge), None if selection.sort else Hint.IN_KEY_ORDER
    )
    if len(rows) < limit and edge is None:
        state.enter(_Stage.DONE)
    elif statements.starts_with_loose_rows and rows[-1][2] == LOOSE:
        state.enter(_Stage.LOOSE_ROWS)
        return
    elif rows:
        state.last = Place(list(rows[-1][2:]), rows[-1][0])
    for key, etag, *terms in rows:
        state.unread.append((key, etag if LOOSE not in terms and all(map(codes.is_exact, terms)) else None))


def _totals_statement(dialect: Dialect, where: SqlFilter, path: str) -> str:
    """A row for each loose key, and one for each count of decimal places, whose numbers add as integers."""
    # The index does not vouch for `number`, which reads the value itself.
    doubt = dialect.doubt(list(dict.fromkeys([*where.paths, path])))
    conditions = where.conditions(doubt)
    if where.open_paths:
        column, (low, high) = where.columns[where.open_paths[0]], where.open_range()
        conditions += [f"{column} >= {dialect.blob(low)}", f"{column} < {dialect.blob(high)}"]
    found = (
        f"SELECT {dialect.ordered_key} AS found_key, {doubt} AS doubt, "
        f"substr({dialect.number(path)}, 1, {dialect.most_summed_digits + 3}) AS written "
        f"FROM {dialect.source(where.index, True)} WHERE {all_of(conditions)}"
    )
    if where.index:
        found += (
            f" UNION ALL SELECT {dialect.ordered_key}, true, NULL "
            f"FROM {dialect.source(where.index, False)} WHERE {all_of(where.unjudged_in_index())}"
        )
    digits, point = "replace(written, '.', '')", dialect.position("'.'", "written")
    is_loose = any_of(["doubt", f"length(replace({digits}, '-', '')) > {dialect.most_summed_digits}"])
    integer = f"CASE WHEN {is_loose} THEN NULL ELSE {dialect.integer(digits)} END"
    return (
        f"SELECT CASE WHEN {is_loose} THEN found_key END, "
        f"CASE WHEN {point} > 0 THEN length(written) - {point} ELSE 0 END, count(*), count(written), "
        f"{', '.join(dialect.sums(integer))}, min({integer}), max({integer}) "
        f"FROM ({found} {dialect.computed_once}) found GROUP BY 1, 2 LIMIT {_MOST_LOOSE_IN_TOTALS + 1}"
    )


def _add_up(rows: Sequence[Sequence[Any]]) -> Totals | None:
    if len(rows) > _MOST_LOOSE_IN_TOTALS:
        return None
    count = numbers = 0
    loose, sums, extremes = [], [], []
    for key, places, rows_here, numbers_here, billions, units, least, most in rows:
        if key is not None:
            loose.append(key.decode() if isinstance(key, bytes) else key)
            continue
        count, numbers = count + rows_here, numbers + numbers_here
        if numbers_here:
            sums.append(Decimal(f"{int(billions) * 10**9 + int(units)}e-{places}"))
            extremes += [Decimal(f"{int(each)}e-{places}") for each in (least, most)]
    return Totals(
        count=count,
        numbers=numbers,
        sum=functools.reduce(Context(prec=MAX_PREC).add, sums, Decimal(0)),
        least=min(extremes, default=None),
        most=max(extremes, default=None),
        loose=loose,
    )
