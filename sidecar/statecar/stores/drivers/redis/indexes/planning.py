"""Chooses an index for a selection, and the spans of it to read."""

from dataclasses import dataclass
from enum import IntEnum

from statecar.stores.documents import is_number
from statecar.stores.drivers.redis.indexes.columns import BEYOND, NUMBERS, STRINGS, UNKNOWN, column, is_exact
from statecar.stores.drivers.redis.indexes.layout import field
from statecar.stores.drivers.redis.indexes.upkeep import Span
from statecar.stores.query import AllOf, Among, Compare, Filter, Index, Position, Selection

_MOST_SPANS = 2000
_EVERY_COLUMN = Span(UNKNOWN + BEYOND, BEYOND)


class Order(IntEnum):
    """How far the members' order is the selection's."""

    UNRELATED = 0
    FIRST_COLUMN = 1
    """The first that the filter does not fix."""
    WHOLE = 2


@dataclass
class Plan:
    index: Index
    fixed: int
    """How many of the first columns the filter allows only one value for."""
    is_narrowed: bool
    """Whether it limits the next column."""
    order: Order
    spans: list[Span]
    """In the order to read them."""

    @property
    def merit(self) -> tuple[int, bool, int]:
        return self.fixed, self.is_narrowed, self.order


def choose(selection: Selection) -> Plan | None:
    plans = [_plan(index, selection) for index in selection.indexes if index.paths]
    return max((plan for plan in plans if any(plan.merit)), key=lambda plan: plan.merit, default=None)


def _plan(index: Index, selection: Selection) -> Plan:
    fixed: dict[str, bytes] = {}
    allowed = None
    for path in index.paths:
        allowed = _allowed(selection.filter, path)
        if not (allowed and len(allowed) == 1 and allowed[0].beyond == allowed[0].low + BEYOND):
            break
        fixed[path], allowed = allowed[0].low, None
    stem, free = b"".join(fixed.values()), index.paths[len(fixed) :]
    if free:
        limits = [_EVERY_COLUMN] if allowed is None else allowed
        spans = [Span(stem + span.low, stem + span.beyond) for span in limits]
    else:
        start = stem + field(index.root, selection.prefix)
        spans = [Span(start, start + BEYOND)]

    sort = [key for key in selection.sort if key.path not in fixed]
    descending = bool(sort) and sort[0].descending
    if [(key.path, key.descending) for key in sort] == [(path, descending) for path in free]:
        order = Order.WHOLE
    else:
        order = Order.FIRST_COLUMN if sort and free and sort[0].path == free[0] else Order.UNRELATED
    if order and descending:
        spans = [Span(span.low, span.beyond, True) for span in reversed(spans)]
    if order and (after := selection.after):
        values = dict(zip((key.path for key in selection.sort), map(column, after.values), strict=True))
        if all(is_exact(value) and values.get(path, value) == value for path, value in fixed.items()):
            columns = [values[path] for path in (free if order is Order.WHOLE else free[:1])]
            spans = _after(spans, stem, columns, after if order is Order.WHOLE else None, index.root)
    return Plan(index, len(fixed), allowed is not None, order, [Span(UNKNOWN, UNKNOWN + BEYOND), *spans])


def _after(
    spans: list[Span], ties: bytes, columns: list[bytes], last: Position | None, root: str
) -> list[Span]:
    """The rest of the members that tie with the last row, which always go forwards, and those beyond."""
    for value in columns:
        ties += value
        if not is_exact(value):
            last = None
            break
    start = ties + field(root, last.key) + b"\x00" if last else ties
    rest = []
    for low, beyond, reverse in spans:
        if reverse:
            rest += [Span(max(low, start), min(beyond, ties + BEYOND)), Span(low, min(beyond, ties), True)]
        else:
            rest.append(Span(max(low, start), beyond))
    return [span for span in rest if span.low < span.beyond]


def _allowed(test: Filter, path: str) -> list[Span] | None:
    """The columns that a match can have at the path, as sorted spans that do not overlap. None is any."""
    if isinstance(test, Among):
        if test.path != path or test.negated or len(test.values) > _MOST_SPANS:
            return None
        return [Span(value, value + BEYOND) for value in sorted(set(map(column, test.values)))]
    if isinstance(test, Compare):
        return [_compared(test)] if test.path == path else None
    parts = [_allowed(part, path) for part in test.parts]
    limits = [spans for spans in parts if spans is not None]
    if isinstance(test, AllOf):
        return _covered(limits, len(limits)) if limits else None
    either = _covered(limits, 1)
    return either if len(limits) == len(parts) and len(either) <= _MOST_SPANS else None


def _compared(test: Compare) -> Span:
    low, beyond = NUMBERS if is_number(test.bound) else STRINGS
    bound = column(test.bound)
    has_bound = "=" in test.operator or not is_exact(bound)
    if ">" in test.operator:
        return Span(bound if has_bound else bound + BEYOND, beyond)
    return Span(low, bound + BEYOND if has_bound else bound)


def _covered(limits: list[list[Span]], times: int) -> list[Span]:
    """What lies in at least so many of the lists."""
    edges = [edge for spans in limits for span in spans for edge in ((span.low, 1), (span.beyond, -1))]
    covered, depth, low = [], 0, b""
    for place, change in sorted(edges):
        depth += change
        if change > 0 and depth == times:
            low = place
        elif change < 0 and depth == times - 1:
            covered.append(Span(low, place))
    return covered
