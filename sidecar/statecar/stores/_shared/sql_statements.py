"""The statements that find a selection's rows. Each row is a key, its ETag, and its sort terms."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from statecar.stores._shared import sql_codes as codes
from statecar.stores._shared.sql_dialect import Dialect, all_of, any_of
from statecar.stores._shared.sql_filter import SqlFilter
from statecar.stores.query import Selection

LOOSE, SURE = b"", codes.ABSENT
"""The values of the sort term that puts the rows which the database cannot order before the others."""


class Place(msgspec.Struct, array_like=True):
    """Where a row lies in a statement's order."""

    terms: list[bytes]
    key: str | None
    """None stands before every row whose terms start with these."""


class _Term(NamedTuple):
    sql: str
    descending: bool = False


class Statements:
    def __init__(self, dialect: Dialect, selection: Selection) -> None:
        self._dialect = dialect
        self.filter = where = SqlFilter(dialect, selection)
        self._doubt = where.doubt([key.path for key in selection.sort])
        self._terms = [_Term(where.code(key.path), key.descending) for key in selection.sort]
        self._served = len(where.index_order)
        self._after = _place_of(selection)
        # The index has no row of unknown place among the others. A path that it lacks may have some.
        unindexed = [key.path for key in selection.sort if key.path not in where.columns]
        self.is_loose = self._doubt and unindexed and any_of([self._doubt, *map(dialect.is_large, unindexed)])

    @property
    def starts_with_loose_rows(self) -> bool:
        return bool(self.is_loose) and not self._served

    def any_unjudged_in_index(self) -> str:
        """There seldom is one, and this is quicker to plan than `unjudged_in_index`."""
        return (
            f"SELECT 1 {self._rows_after(self.filter.unknown_in_index(), None, reads_values=False)} LIMIT 1"
        )

    def unjudged_in_index(self, after: str | None, limit: int) -> str:
        rows = self._rows_after(self.filter.unjudged_in_index(), after, reads_values=False)
        return self._select([], rows, limit, is_presorted=True)

    def loose_rows(self, after: str | None, limit: int) -> str:
        """Those that `in_order` starts with, but in order of key, which needs no sort for each page."""
        conditions = [*self.filter.conditions(self._doubt), *self._seek([]), self.is_loose or "false"]
        is_presorted = self._dialect.has_key_order and not self.filter.open_paths
        return self._select([], self._rows_after(conditions, after, reads_values=True), limit, is_presorted)

    def in_order(self, last: Place | None, limit: int, edge: bytes | None = None) -> str:
        """The rows after `last`, as far as those whose first term is `edge`."""
        terms = self._all_terms()
        is_presorted = self._is_in_index_order() and not (terms and terms[0].descending)
        return self._select(terms, self._ordered_rows(last, edge), limit, is_presorted)

    def edge(self, last: Place | None, limit: int) -> str | None:
        """Finds the first term of a page's last row, for a database that would sort all rows beyond it."""
        if self._dialect.sorts_incrementally or not self._served:
            return None
        first = self._terms[0]
        return (
            f"SELECT {first.sql} {self._ordered_rows(last, None)} "
            f"ORDER BY {first.sql}{' DESC' * first.descending} LIMIT 1 OFFSET {limit - 1:d}"
        )

    def _select(self, terms: Sequence[_Term], rows: str, limit: int, is_presorted: bool) -> str:
        dialect = self._dialect
        keys = [sql for sql, _ in dialect.key_terms(self.filter.index)]
        named = [f"term{at}" for at in range(len(terms))]
        columns = [dialect.key, dialect.etag, *(f"{t.sql} AS {n}" for t, n in zip(terms, named, strict=True))]
        if dialect.sorts_whole_rows and not is_presorted:
            found = ", ".join([*columns, f"{keys[0]} AS key_order"])
            rows = f"FROM (SELECT {found} {rows} {dialect.computed_once}) found"
            columns, keys = [dialect.key, dialect.etag, *named], ["key_order"]
        order = [name + " DESC" * term.descending for name, term in zip(named, terms, strict=True)]
        return f"SELECT {', '.join(columns)} {rows} ORDER BY {', '.join([*order, *keys])} LIMIT {limit:d}"

    def _is_in_index_order(self) -> bool:
        """Whether the index, or else the primary key, serves every sort term, with nothing between."""
        has_key_order = bool(self.filter.index) or self._dialect.has_key_order
        return has_key_order and len(self._terms) == self._served == len(self.filter.open_paths)

    def _all_terms(self) -> list[_Term]:
        if not self.is_loose:
            return self._terms
        blob = self._dialect.blob
        loose_first = _Term(f"CASE WHEN {self.is_loose} THEN {blob(LOOSE)} ELSE {blob(SURE)} END")
        return [*self._terms[: self._served], loose_first, *self._terms[self._served :]]

    def _ordered_rows(self, last: Place | None, edge: bytes | None) -> str:
        places = [place for place in (self._after, last) if place]
        conditions = [*self._seek(places, edge), *self.filter.conditions(self._doubt)]
        if self._after:
            conditions.append(self._beyond(self._terms, self._after, unless_loose=True))
        if last:
            conditions.append(self._beyond(self._all_terms(), last))
        return f"FROM {self._dialect.source(self.filter.index, bool(self._doubt))} WHERE {all_of(conditions)}"

    def _seek(self, places: Sequence[Place], edge: bytes | None = None) -> list[str]:
        """Where to start and stop in the index. SQLite would use only one of two bounds on the same side."""
        dialect, where = self._dialect, self.filter
        latest = places[-1] if places else Place([], None)
        key = [] if latest.key is None else dialect.key_terms(where.index, latest.key)[:1]
        if not where.open_paths:
            return [dialect.at_least(key)] if key and not self._terms else []
        column, (low, high) = where.columns[where.open_paths[0]], where.open_range()
        start = None
        if self._served:
            first, last = next(iter(latest.terms), None), edge
            least, most = (last, first) if self._terms[0].descending else (first, last)
            high = high if most is None else min(high, codes.just_above(most))
            if least is not None and least >= low:
                low = least
                if not self._terms[0].descending:
                    start = self._start_among_ties(latest, key)
        return [start or f"{column} >= {dialect.blob(low)}", f"{column} < {dialect.blob(high)}"]

    def _start_among_ties(self, place: Place, key: list[tuple[str, str]]) -> str:
        served = zip(self._terms[: self._served], place.terms, strict=False)
        columns = [(term.sql, self._dialect.blob(code)) for term, code in served]
        return self._dialect.at_least(columns + key if self._is_in_index_order() else columns)

    def _beyond(self, terms: Sequence[_Term], place: Place, unless_loose: bool = False) -> str:
        blob, index = self._dialect.blob, self.filter.index
        pairs = [(term, blob(code)) for term, code in zip(terms, place.terms, strict=False)]
        if place.key is not None:
            pairs += [(_Term(sql), constant) for sql, constant in self._dialect.key_terms(index, place.key)]
        cases = [f"WHEN {sql} <> {to} THEN {sql} {'<' if down else '>'} {to}" for (sql, down), to in pairs]
        if unless_loose and self.is_loose:
            cases.insert(self._served, f"WHEN {self.is_loose} THEN true")
        return f"CASE {' '.join(cases)} ELSE {'true' if place.key is None else 'false'} END"

    def _rows_after(self, conditions: list[str], after: str | None, reads_values: bool) -> str:
        dialect, index = self._dialect, self.filter.index
        if after is not None:
            seek = dialect.at_least(dialect.key_terms(index, after)[:1])
            conditions = [seek, *conditions, self._beyond([], Place([], after))]
        return f"FROM {dialect.source(index, reads_values)} WHERE {all_of(conditions)}"


def _place_of(selection: Selection) -> Place | None:
    """It ends at the first coarse code, as rows that share one may lie on either side of `after`."""
    if selection.after is None:
        return None
    terms = []
    for value in selection.after.values:
        terms.append(codes.code_of(value))
        if not codes.is_exact(terms[-1]):
            return Place(terms, None)
    return Place(terms, selection.after.key)
