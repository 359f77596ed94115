"""The pipelines that find a selection's keys, and its totals."""

import enum
import math
from typing import Any

from msgspec.structs import replace

from statecar.stores import documents
from statecar.stores.drivers.mongodb import indexes, statements, terms, windows
from statecar.stores.drivers.mongodb.filters import Condition, Translation, all_of, any_of
from statecar.stores.drivers.mongodb.terms import Expression
from statecar.stores.drivers.mongodb.windows import Edge, Window
from statecar.stores.query import Among, Position, Selection

Pipeline = list[dict[str, Any]]
Row = dict[str, Any]

_MOST_SORTED_BYTES = 1024
_MOST_SOUGHT_CHARACTERS = 256
# With 19 digits before the point, a billion such numbers add up within the 34 digits of a BSON decimal.
MOST_PLACES = 6
_IS_TEXT = {"$eq": [{"$type": "$value"}, "string"]}


class Stored(enum.Enum):
    """Which documents a pipeline reads. An index finds each kind apart."""

    AS_TEXT = enum.auto()
    WITH_ARRAY = enum.auto()
    """At the first sort path."""
    AS_BSON = enum.auto()
    EITHER_WAY = enum.auto()


LOOSE_KINDS = (Stored.AS_TEXT, Stored.WITH_ARRAY)


class Pipelines:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.filter = Translation(selection.filter)
        self.sort = selection.sort if all(terms.can_follow(key.path) for key in selection.sort) else ()
        self.sorted_field = terms.field(self.sort[0].path) if self.sort and self.sort[0].path else None
        self._order = {f"sort{n}": -1 if key.descending else 1 for n, key in enumerate(self.sort)}

    def rows(self, stored: Stored, last: Row | None, limit: int, window: Window | None) -> Pipeline:
        """The loose rows by key, and then the others in order. `last` is a row that this gave before."""
        if not self.sort or stored in LOOSE_KINDS:
            after = self._selection.after if not self._selection.sort else None
            source, *rest = self._matches(stored, {}, last["_id"] if last else after.key if after else None)
            in_order = [source, {"$sort": {"_id": 1}}, *rest]
            is_loose: Expression = {"$literal": bool(self._selection.sort) or stored in LOOSE_KINDS}
            return [*in_order, {"$limit": limit}, {"$project": {"_etag": 1, "loose": is_loose}}]
        sorted_by = {
            name: self._term(key.path, _MOST_SORTED_BYTES)
            for name, key in zip(self._order, self.sort, strict=True)
        }
        is_loose = {
            "$or": [{"$in": [f"${name}.rank", [terms.UNSURE, terms.CONTAINER]]} for name in sorted_by]
        }
        places = {name: {"$cond": [is_loose, None, f"${name}"]} for name in sorted_by}
        order = {"loose": -1, **self._order, "_id": 1}
        near, inside = self._within(window, stored) if window else ({}, {})
        return [
            *self._matches(stored, sorted_by, near=near),
            {"$project": {"_etag": 1, "loose": is_loose, **places}},
            {"$match": all_of([_beyond(order, last) if last else {}, self._after_position(), inside])},
            {"$sort": order},
            {"$limit": limit},
        ]

    def first_edge(self) -> Edge | None:
        """Where the rows that are wanted start, if a window can say so."""
        after = self._selection.after
        scalar = place["sort0"]["scalar"] if after and (place := self._place(after)) else None
        return scalar if type(scalar) in (int, float, str) else None

    def edge(self, start: Edge | None, count: int) -> Pipeline:
        """The term of about the `count`th row after `start`."""
        assert self.sorted_field
        field, key = self.sorted_field, self.sort[0]
        beyond = any_of([{field: {"$gte": -math.inf}}, {field: {"$gte": ""}}])
        if start is not None:
            beyond = windows.from_edge(field, start, descending=key.descending)
        keys = {"_id": statements.starting_with(self._selection.prefix)}
        return [
            {"$match": all_of([self.filter.rough, beyond, keys])},
            {"$sort": {field: self._order["sort0"]}},
            {"$skip": count},
            {"$limit": 1},
            {"$replaceWith": terms.term(key.path, _MOST_SORTED_BYTES)},
        ]

    def beyond_few(self, few: int, *, matches: bool) -> Pipeline:
        """Gives a row if there are more keys than that, or more rough matches."""
        keys = {"_id": statements.starting_with(self._selection.prefix)}
        found = all_of([keys, self.filter.rough if matches else {}])
        return [{"$match": found}, {"$skip": few}, {"$limit": 1}, {"$project": {"_id": 1}}]

    def any_list(self) -> Pipeline:
        lists = {**indexes.IS_LIST, "_id": statements.starting_with(self._selection.prefix)}
        return [{"$match": lists}, {"$limit": 1}, {"$project": {"_id": 1}}]

    def totals(self, stored: Stored, path: str, limit: int) -> Pipeline:
        """A row for each loose key, and one for each count of decimal places."""
        name = self.filter.name(path)
        number = {"$cond": [{"$eq": [f"${name}.rank", terms.NUMBER]}, f"${name}.scalar", None]}
        # A double becomes a decimal of 15 digits. If that gives the double back, it is what the value says.
        is_double = {"$eq": [{"$type": "$number"}, "double"]}
        is_rounded = {"$and": [is_double, {"$ne": [{"$toDouble": "$decimal"}, "$number"]}]}
        cases = [{"case": {"$not": [is_double]}, "then": 0}, {"case": is_rounded, "then": None}]
        cases += [
            {"case": {"$eq": [{"$trunc": ["$decimal", places]}, "$decimal"]}, "then": places}
            for places in range(MOST_PLACES + 1)
        ]
        is_unsure = {"$in": [terms.UNSURE, [f"${each}.rank" for each in self.filter.names.values()]]}
        group = {
            "_id": {"$ifNull": ["$places", "$_id"]},
            "count": {"$sum": 1},
            "numbers": {"$sum": {"$cond": [{"$eq": ["$number", None]}, 0, 1]}},
            **{word: {f"${word}": "$decimal"} for word in ("sum", "min", "max")},
        }
        return [
            *self._matches(stored, {}),
            {"$project": {"number": number, "decimal": {"$toDecimal": number}, "unsure": is_unsure}},
            {
                "$set": {
                    "places": {"$cond": ["$unsure", None, {"$switch": {"branches": cases, "default": None}}]}
                }
            },
            {"$group": group},
            {"$limit": limit},
        ]

    def _within(self, window: Window, stored: Stored) -> tuple[Condition, Condition]:
        """A rough condition and an exact one."""
        assert self.sorted_field
        field, descending = self.sorted_field, self.sort[0].descending
        is_first = window.start is None
        if is_first:
            window = replace(window, start=self.first_edge())
        near = windows.rough(field, window, descending=descending)
        if window.may_pass_arrays and (window.end if descending else window.start) is None:
            near = {}
        elif stored is Stored.EITHER_WAY:
            near = any_of([near, {field: {"$type": "array"}}])
        inside = windows.exact(
            "sort0", Window(None, window.end) if is_first else window, descending=descending
        )
        return near, any_of([{"loose": True}, inside])

    def _matches(
        self,
        stored: Stored,
        more_terms: dict[str, Expression],
        after: str | None = None,
        near: Condition | None = None,
    ) -> Pipeline:
        selection, rough = self._selection, all_of([self.filter.rough, near or {}])
        source, is_of_kind = {
            Stored.AS_TEXT: (indexes.IS_TEXT, _IS_TEXT),
            Stored.WITH_ARRAY: (all_of([rough, {self.sorted_field or "": {"$type": "array"}}]), True),
            Stored.AS_BSON: (rough, {"$not": [_IS_TEXT]}),
            Stored.EITHER_WAY: (any_of([rough, indexes.IS_TEXT]), True),
        }[stored]
        is_own = {"$lt": [{"$indexOfBytes": ["$_id", "||", len(selection.root.encode())]}, 0]}
        is_wanted = {"$and": [is_own, statements.LIVE, is_of_kind, self._may_match_as_text()]}
        named = {name: self._term(path) for path, name in self.filter.names.items()}
        return [
            {"$match": all_of([source, {"_id": statements.starting_with(selection.prefix, after)}])},
            {"$project": {"_etag": 1, "wanted": is_wanted, **named, **more_terms}},
            {"$match": all_of([{"wanted": True}, self.filter.on_terms])},
        ]

    def _term(self, path: str, most_string_bytes: int | None = None) -> Expression:
        """Only the sidecar can read text. But text that starts with a quote has nothing inside."""
        of_text = {
            "$cond": [_starts_with('"') if path else False, terms.of(terms.MISSING), terms.of(terms.UNSURE)]
        }
        return {"$cond": [_IS_TEXT, of_text, terms.term(path, most_string_bytes)]}

    def _may_match_as_text(self) -> Expression:
        """An object's text that has no escape holds each of its strings letter for letter."""
        for part in self._selection.filter.parts:
            match part:
                case Among(values=(str(sought),), negated=False):
                    pieces = (sought[:_MOST_SOUGHT_CHARACTERS], "\\")
                    holds = [
                        {"$gte": [{"$indexOfBytes": ["$value", {"$literal": each}]}, 0]} for each in pieces
                    ]
                    return {"$cond": [{"$and": [_IS_TEXT, _starts_with("{")]}, {"$or": holds}, True]}
        return True

    def _after_position(self) -> Condition:
        after = self._selection.after
        place = after and self._place(after)
        return any_of([{"loose": True}, _beyond({**self._order, "_id": 1}, place)]) if place else {}

    def _place(self, position: Position) -> Row | None:
        """None for a place that terms cannot name. The rows then start from the first."""
        place: Row = {"_id": position.key}
        for name, value in zip(self._order, position.values, strict=True):
            if value is documents.MISSING or value is None:
                place[name] = terms.of(terms.NULL if value is None else terms.MISSING)
            elif type(value) in (str, bool):
                place[name] = terms.of(terms.STRING if type(value) is str else terms.BOOLEAN, value)
            elif documents.is_number(value) and (near := terms.nearest(value))[1] == value:
                place[name] = terms.of(terms.NUMBER, near[0])
            else:
                return None
        return place


def _starts_with(character: str) -> Expression:
    return {"$and": [{"$gte": ["$value", character]}, {"$lt": ["$value", chr(ord(character) + 1)]}]}


def _beyond(order: dict[str, int], row: Row) -> Condition:
    choices: list[Condition] = []
    same: Condition = {}
    for name, direction in order.items():
        choices.append({**same, name: {"$gt" if direction > 0 else "$lt": row[name]}})
        same[name] = {"$eq": row[name]}
    return any_of(choices)
