"""A selection's filter as SQL conditions on codes, and the choice of an index for it."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from statecar.stores._shared import sql_codes as codes
from statecar.stores._shared.sql_dialect import Dialect, all_of, any_of
from statecar.stores.query import AllOf, Among, AnyOf, Compare, Filter, Index, Selection, SortKey

# Past these, a statement could be over a limit of the database's parser.
_MOST_DEPTH, _MOST_PATH_CHARACTERS, _MOST_VALUES, _MOST_CODE_BYTES = 4, 600, 20_000, 500_000
_MOST_QUICK_STRINGS = 16


class SqlFilter:
    def __init__(self, dialect: Dialect, selection: Selection) -> None:
        self._dialect, self._selection = dialect, selection
        self._parts = [_as_one_test(part) for part in selection.filter.parts]
        useful = [
            index
            for index in selection.indexes
            if any(self._merit(index)[:3]) and all(map(dialect.can_follow, index.paths))
        ]
        self.index = index = max(useful, key=self._merit, default=None)
        self.columns = dict(zip(index.paths, dialect.index_columns(index), strict=True)) if index else {}
        """The index's column for each of its paths."""
        self.open_paths = self._open_paths(index) if index else ()
        """The index's paths after those that the filter fixes."""
        self.index_order = self._index_order(index) if index else []
        """The first sort keys, as far as the index has its rows in their order."""
        self.paths = list(dict.fromkeys(leaf.path for leaf in _leaves(selection.filter)))

    @property
    def is_exact(self) -> bool:
        """No row passes that should not, unless it has doubt."""
        return all(map(codes.is_exact, _constants(self._selection.filter)))

    @property
    def is_slower_than_a_scan(self) -> bool:
        most = self._dialect.most_conditions
        return (
            not self.index and most is not None and sum(1 for _ in _leaves(AllOf(tuple(self._parts)))) > most
        )

    def code(self, path: str) -> str:
        return self.columns.get(path) or self._dialect.code(path)

    def doubt(self, other_paths: Sequence[str]) -> str | None:
        """About the filter's paths and these, except those that the index has settled."""
        paths = [path for path in dict.fromkeys([*self.paths, *other_paths]) if path not in self.columns]
        return self._dialect.doubt(paths) if paths else None

    def unknown_in_index(self) -> list[str]:
        unknown = self._dialect.blob(codes.UNKNOWN)
        return [*self._rows(), *(f"{column} = {unknown}" for column in self.columns.values())]

    def unjudged_in_index(self) -> list[str]:
        """Those of `unknown_in_index` that may match."""
        return [*self.unknown_in_index(), *self._quick()]

    def open_range(self) -> tuple[bytes, bytes]:
        """The codes that may pass at the first of `open_paths`, as one range, for the database to seek."""
        ranges = [codes.passing_range(part) for part in self._ranged()]
        lows, highs = zip((codes.ABSENT, codes.UNKNOWN), *ranges, strict=True)
        return max(lows), min(highs)

    def conditions(self, doubt: str | None) -> list[str]:
        """With `open_range`, these pass every row that may match, except `unjudged_in_index`."""
        indexed, others = list[str](), list[str]()
        for part in self._parts:
            if part not in self._ranged():
                is_indexed = all(leaf.path in self.columns for leaf in _leaves(part))
                (indexed if is_indexed else others).append(self._test(part))
        if doubt and others:
            return [*self._quick(), *self._rows(), *indexed, any_of([all_of(others), doubt])]
        return [*self._rows(), *indexed]

    def _rows(self) -> list[str]:
        dialect, selection = self._dialect, self._selection
        return [*dialect.rows_of(selection.root, selection.prefix, self.index), dialect.live]

    def _quick(self) -> list[str]:
        return [
            test
            for part in self._parts
            if isinstance(part, Among)
            and not part.negated
            and 0 < len(part.values) <= _MOST_QUICK_STRINGS
            and all(type(each) is str and len(each) < 100 and "\0" not in each for each in part.values)
            for test in self._dialect.may_hold(part.path, part.values)
        ]

    def _test(self, part: Filter) -> str:
        if isinstance(part, AllOf | AnyOf):
            return (all_of if isinstance(part, AllOf) else any_of)(map(self._test, part.parts))
        code, blob = self.code(part.path), self._dialect.blob
        if isinstance(part, Compare):
            low, high = codes.passing_range(part)
            return f"({code} >= {blob(low)} AND {code} < {blob(high)})"
        listed = sorted({each for each in _constants(part) if codes.is_exact(each) or not part.negated})
        if not listed:
            return "true" if part.negated else "false"
        return f"{code} {'NOT IN' if part.negated else 'IN'} ({', '.join(map(blob, listed))})"

    def _ranged(self) -> list[Compare]:
        return [p for p in self._parts if isinstance(p, Compare) and (p.path,) == self.open_paths[:1]]

    def _merit(self, index: Index) -> tuple[int, bool, int, int]:
        following = self._open_paths(index)[:1]
        is_narrowed = any(
            (isinstance(part, Compare) or (isinstance(part, Among) and not part.negated))
            and (part.path,) == following
            for part in self._parts
        )
        fixed = len(index.paths) - len(self._open_paths(index))
        return fixed, is_narrowed, len(self._index_order(index)), -len(index.paths)

    def _open_paths(self, index: Index) -> tuple[str, ...]:
        fixed = {p.path for p in self._parts if isinstance(p, Among) and not p.negated and len(p.values) == 1}
        return index.paths[len(list(takewhile(fixed.__contains__, index.paths))) :]

    def _index_order(self, index: Index) -> list[SortKey]:
        sort, served = self._selection.sort, []
        for key, path in zip(sort, self._open_paths(index), strict=False):
            if key.path != path or key.descending != sort[0].descending:
                break
            served.append(key)
        return served


def can_translate(dialect: Dialect, selection: Selection, other_paths: Sequence[str]) -> bool:
    leaves = list(_leaves(selection.filter))
    paths = [*(leaf.path for leaf in leaves), *other_paths]
    return (
        all(map(dialect.can_follow, paths))
        and len("....".join(set(paths))) <= _MOST_PATH_CHARACTERS
        and _depth(selection.filter) <= _MOST_DEPTH
        and sum(len(leaf.values) for leaf in leaves if isinstance(leaf, Among)) <= _MOST_VALUES
        and sum(map(len, _constants(selection.filter))) <= _MOST_CODE_BYTES
    )


def _as_one_test(part: Filter) -> Filter:
    """An OR of equalities on one path is an IN, which an index can seek."""
    if isinstance(part, AnyOf):
        equalities = [each for each in part.parts if isinstance(each, Among) and not each.negated]
        if len(equalities) == len(part.parts) and len({each.path for each in equalities}) == 1:
            return Among(equalities[0].path, tuple(value for each in equalities for value in each.values))
    return part


def _leaves(part: Filter) -> Iterator[Among | Compare]:
    if isinstance(part, AllOf | AnyOf):
        for each in part.parts:
            yield from _leaves(each)
    else:
        yield part


def _constants(part: Filter) -> Iterator[bytes]:
    for leaf in _leaves(part):
        yield from map(codes.code_of, leaf.values if isinstance(leaf, Among) else [leaf.bound])


def _depth(part: Filter) -> int:
    return 1 + max(map(_depth, part.parts), default=0) if isinstance(part, AllOf | AnyOf) else 0
