"""Turns a query's filter into a test on a document."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from statecar.errors import BadRequest
from statecar.query.documents import NUMBER, STRING, follower, rank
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
        return lambda document: (found := rank(follow(document)))[0] == bound[0] and compare(found, bound)
    if word == "IN" and not isinstance(wanted, list):
        raise BadRequest("IN must map its path to an array")
    accepted, negated = set(map(rank, wanted if word == "IN" else [wanted])), word == "NEQ"
    return lambda document: (rank(follow(document)) in accepted) != negated


def _only_member(written: Any, complaint: str) -> tuple[str, Any]:
    if not isinstance(written, dict) or len(written) != 1:
        raise BadRequest(complaint)
    return next(iter(written.items()))
