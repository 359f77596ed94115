"""Turns a query's filter into a typed tree, and that into a test on a document."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Raw

from statecar.errors import BadRequest
from statecar.stores.documents import follower, is_number, rank
from statecar.stores.query import AllOf, Among, AnyOf, Compare, Filter
from statecar.text import quote

MAX_CONDITIONS = 256

Test = Callable[[Any], bool]

_RANGES: dict[str, Literal[">", ">=", "<", "<="]] = {"GT": ">", "GTE": ">=", "LT": "<", "LTE": "<="}
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def parse_filter(written: Any) -> AllOf:
    return _all_of([] if written in (None, {}) else [_parse(written, itertools.count(1))])


def compile_filter(tree: Filter) -> Test:
    if isinstance(tree, AllOf | AnyOf):
        tests, combine = list(map(compile_filter, tree.parts)), all if isinstance(tree, AllOf) else any
        return tests[0] if len(tests) == 1 else lambda document: combine(test(document) for test in tests)
    follow = follower(tree.path, "a path")
    if isinstance(tree, Compare):
        compare, bound = _COMPARISONS[tree.operator], tree.bound
        is_comparable = is_number if is_number(bound) else lambda value: type(value) is str
        return lambda document: is_comparable(found := follow(document)) and compare(found, bound)
    is_wanted, negated = _among(tree.values), tree.negated
    return lambda document: is_wanted(follow(document)) != negated


def _parse(written: Any, counter: Iterator[int]) -> Filter:
    if next(counter) > MAX_CONDITIONS:
        raise BadRequest(f"the filter is over the limit of {MAX_CONDITIONS} conditions: IN takes a long list")
    name, operand = _only_member(written, "a filter must be an object with exactly one operator")
    word = name.strip().upper()
    if word in ("AND", "OR"):
        if not isinstance(operand, list) or not operand:
            raise BadRequest(f"{word} needs an array of filters")
        parts = [_parse(part, counter) for part in operand]
        return parts[0] if len(parts) == 1 else _all_of(parts) if word == "AND" else AnyOf(tuple(parts))
    if word not in ("EQ", "NEQ", "IN", *_RANGES):
        raise BadRequest(
            f"the operator {quote(name)} is unknown: use EQ, NEQ, GT, GTE, LT, LTE, IN, AND or OR"
        )

    path, wanted = _only_member(operand, f"{word} must map exactly one path to a value")
    follower(path, f"the key of {word}")
    if word in _RANGES:
        if not (is_number(wanted) or type(wanted) is str):
            raise BadRequest(f"{word} needs a number or a string")
        return Compare(path, _RANGES[word], wanted)
    if word == "IN" and not isinstance(wanted, list):
        raise BadRequest("IN must map its path to an array")
    return Among(path, tuple(wanted) if word == "IN" else (wanted,), negated=word == "NEQ")


def _all_of(parts: list[Filter]) -> AllOf:
    return AllOf(
        tuple(leaf for part in parts for leaf in (part.parts if isinstance(part, AllOf) else [part]))
    )


def _among(values: tuple[Any, ...]) -> Test:
    ranks = set(map(rank, values))
    shapes = {(type(value), len(value)) for value in values if isinstance(value, list | dict)}

    def test(found: Any) -> bool:
        # Ranking walks all of a container, and would do so again for each condition.
        if type(found) in (list, dict) and (type(found), len(found)) not in shapes:
            return False
        return type(found) is not Raw and rank(found) in ranks  # a raw value is larger than any filter

    return test


def _only_member(written: Any, complaint: str) -> tuple[str, Any]:
    if not isinstance(written, dict) or len(written) != 1:
        raise BadRequest(complaint)
    return next(iter(written.items()))
