"""Turns a query's filter into a test on a document."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from statecar.errors import BadRequest
from statecar.stores.documents import NUMBER, STRING, follower, is_number, rank
from statecar.text import quote

MAX_CONDITIONS = 256

Test = Callable[[Any], bool]

_RANGES = {"GT": operator.gt, "GTE": operator.ge, "LT": operator.lt, "LTE": operator.le}


def compile_filter(written: Any) -> Test:
    return (lambda _document: True) if written in (None, {}) else _compile(written, itertools.count(1))


def _compile(written: Any, counter: Iterator[int]) -> Test:
    if next(counter) > MAX_CONDITIONS:
        raise BadRequest(f"the filter is over the limit of {MAX_CONDITIONS} conditions: IN takes a long list")
    name, operand = _only_member(written, "a filter must be an object with exactly one operator")
    word = name.strip().upper()
    if word in ("AND", "OR"):
        if not isinstance(operand, list) or not operand:
            raise BadRequest(f"{word} needs an array of filters")
        tests, combine = [_compile(part, counter) for part in operand], all if word == "AND" else any
        return lambda document: combine(test(document) for test in tests)
    if word not in ("EQ", "NEQ", "IN", *_RANGES):
        raise BadRequest(
            f"the operator {quote(name)} is unknown: use EQ, NEQ, GT, GTE, LT, LTE, IN, AND or OR"
        )

    path, wanted = _only_member(operand, f"{word} must map exactly one path to a value")
    follow = follower(path, f"the key of {word}")
    if word in _RANGES:
        compare, bound = _RANGES[word], rank(wanted)
        if bound[0] not in (NUMBER, STRING):
            raise BadRequest(f"{word} needs a number or a string")
        is_comparable = is_number if bound[0] == NUMBER else lambda value: type(value) is str
        return lambda document: is_comparable(found := follow(document)) and compare(found, wanted)
    if word == "IN" and not isinstance(wanted, list):
        raise BadRequest("IN must map its path to an array")
    is_wanted, negated = _among(wanted if word == "IN" else [wanted]), word == "NEQ"
    return lambda document: is_wanted(follow(document)) != negated


def _among(values: list[Any]) -> Test:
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
