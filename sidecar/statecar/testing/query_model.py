"""Random data and queries, and a plain model of what the answers must be."""

import functools
import random
from decimal import Decimal
from typing import Any

ABSENT = object()
_SCALARS: list[Any] = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    -2.5,
    10,
    2**53,
    2**53 + 1,
    "",
    "1",
    "10",
    "a",
    "B",
    "é",
    "😀",
]
_PATHS = ["", "n", "s", "deep.n", "list.0", "list", "nowhere", "n.n"]


def random_documents(rng: random.Random, count: int) -> dict[str, Any]:
    def document() -> Any:
        fields = {
            "n": rng.choice([1, 1.0, 2, -2.5, 10, 0.25]),
            "s": rng.choice(_SCALARS),
            "deep": {"n": rng.choice(_SCALARS)},
            "list": rng.sample(_SCALARS, rng.randrange(3)),
        }
        kept = {name: value for name, value in fields.items() if rng.random() < 0.8}
        return kept if rng.random() < 0.85 else rng.choice(_SCALARS)

    return {f"{rng.choice('aBé')}{number}": document() for number in range(count)}


def random_filter(rng: random.Random, depth: int = 2) -> dict[str, Any]:
    word = rng.choice(["EQ", "NEQ", "GT", "GTE", "LT", "LTE", "IN", *["AND", "OR", "OR"] * depth])
    if word in ("AND", "OR"):
        return {word: [random_filter(rng, depth - 1) for _ in range(2)]}
    choices = _SCALARS if word in ("EQ", "NEQ", "IN") else _SCALARS[3:]
    return {word: {rng.choice(_PATHS): rng.sample(choices, 4) if word == "IN" else rng.choice(choices)}}


def random_sort(rng: random.Random) -> list[dict[str, str]]:
    return [
        {"key": path, "order": rng.choice(["ASC", "DESC"])}
        for path in rng.sample(_PATHS[1:], rng.randrange(3))
    ]


def at(value: Any, path: str) -> Any:
    for step in filter(None, path.split(".")):
        if isinstance(value, list):
            value = dict(enumerate(value)).get(int(step), ABSENT) if step.isdigit() else ABSENT
        else:
            value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def matches(document: Any, condition: dict[str, Any]) -> bool:
    ((word, operand),) = condition.items()
    if word in ("AND", "OR"):
        return (all if word == "AND" else any)(matches(document, part) for part in operand)
    ((path, wanted),) = operand.items()
    found = at(document, path)
    if word == "IN":
        return any(_compare(found, each) == 0 for each in wanted)
    sign = _compare(found, wanted)
    if word in ("EQ", "NEQ"):
        return (sign == 0) == (word == "EQ")
    return (
        _kind(found) == _kind(wanted) and sign in {"GT": [1], "GTE": [0, 1], "LT": [-1], "LTE": [-1, 0]}[word]
    )


def expected_keys(
    documents: dict[str, Any], condition: dict[str, Any], sort: list[dict[str, str]]
) -> list[str]:
    keys = sorted(key for key, document in documents.items() if matches(document, condition))
    for term in reversed(sort):
        places = {key: functools.cmp_to_key(_compare)(at(documents[key], term["key"])) for key in keys}
        keys.sort(key=places.__getitem__, reverse=term["order"] == "DESC")
    return keys


def _kind(value: Any) -> int:
    kind = int if type(value) in (float, Decimal) else type(value)
    return [object, type(None), bool, int, str, list, dict].index(kind)


def _compare(left: Any, right: Any) -> int:
    if _kind(left) != _kind(right):
        left, right = _kind(left), _kind(right)
    elif isinstance(left, dict):
        return _compare(*([[name, each[name]] for name in sorted(each)] for each in (left, right)))
    elif isinstance(left, list):
        return next(filter(None, map(_compare, left, right)), _compare(len(left), len(right)))
    return 0 if left == right else -1 if left < right else 1
