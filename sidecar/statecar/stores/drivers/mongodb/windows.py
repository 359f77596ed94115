"""A window is a stretch of the order, on the first sort path, that holds about a page.

MongoDB's own sort finds its far edge cheaply, through an index if there is one. That sort is not the
sidecar's, but an edge is only a guess: the exact pipeline then takes every row up to it, few or many.
"""

import math
from typing import Any

import msgspec

from statecar.stores.drivers.mongodb import terms
from statecar.stores.drivers.mongodb.filters import READ_AS_STRINGS, Condition, all_of, any_of

Edge = int | float | str


class Window(msgspec.Struct, frozen=True):
    start: Edge | None
    """None from the first row on."""
    end: Edge | None
    """None up to the last row. Rows that tie with it are inside."""
    may_pass_arrays: bool = True
    """Whether a value may have an array on the way to the path. What lies inside one counts as missing."""


def from_edge(field: str, edge: Edge, *, descending: bool) -> Condition:
    """The values of the edge's own type that come after it."""
    return {field: {"$lt" if descending else "$gt": edge}}


def rough(field: str, window: Window, *, descending: bool) -> Condition:
    """Lets by each BSON value in the window that has no array on the path."""
    low, high = (window.end, window.start) if descending else (window.start, window.end)
    tests: list[Any] = []
    if low is None:  # a double that is not finite reads as null
        tests.append({"$in": [None, False, True, math.nan, math.inf, -math.inf]})
    if not isinstance(low, str):
        least = -math.inf if low is None else _widened(low, -math.inf)
        most = math.inf if high is None or isinstance(high, str) else _widened(high, math.inf)
        tests.append({"$gte": least, "$lte": most})
    if high is None or isinstance(high, str):
        tests.append({"$gte": low if isinstance(low, str) else ""} | ({} if high is None else {"$lte": high}))
        tests.append({"$type": READ_AS_STRINGS})
    if high is None:
        tests.append({"$type": "object"})
    return any_of([{field: test} for test in tests])


def exact(name: str, window: Window, *, descending: bool) -> Condition:
    """On a term. A window that follows another starts after its edge."""
    edges = zip(("$lt", "$gte") if descending else ("$gt", "$lte"), (window.start, window.end), strict=True)
    return all_of([{name: {word: _term(edge)}} for word, edge in edges if edge is not None])


def _term(edge: Edge) -> dict[str, Any]:
    return terms.of(terms.STRING if isinstance(edge, str) else terms.NUMBER, edge)


def _widened(number: float, toward: float) -> float:
    """A large double reads as its shortest digits, which may lie across an integer from it."""
    return math.nextafter(float(number), toward)
