"""Values, keys and queries on which a database and the sidecar are likely to disagree."""

import json
import random
from decimal import Decimal
from typing import Any

from statecar.testing.query_model import ABSENT

_LONG = "x" * 3000
_NUMBERS = [
    *("0", "-0.0", "1", "1.0", "1.10", "1.1", "2", "10", "-2.5", "-10", "0.1", "1e3", "1000", "1E-7"),
    *("9007199254740992", "9007199254740993", "9223372036854775808", "-9223372036854775809"),
    *("0.1000000000000000000000000001", "1" + "0" * 70, "1" + "0" * 69 + "1", "1e400", "-1e400", "1e-400"),
]
_STRINGS = [
    *("", " ", "1", "10", "a", "a ", "A", "B", "ab", "a\0", "a\0b", "a\n", "é", "e\u0301", "\uffff", "😀"),
    *("null", "true", "%", "'\"\\", "$n", "[1]", _LONG, _LONG + "a", _LONG + "b"),
]
_ORDERED = [*_NUMBERS, *(json.dumps(each, ensure_ascii=len(each) % 2 == 0) for each in _STRINGS)]
_ANY = [
    *_ORDERED,
    "null",
    "true",
    "false",
    "[]",
    "[1]",
    "[1.0]",
    '["a",1]',
    "[[1]]",
    "{}",
    '{"n":1}',
    '{"0":1}',
]
_GROUPS = ['"a"', '"a"', '"a"', '"b"', '"b"', "1", "1.0", "null", '["a"]']
_ODD_NAME = "$o'\"\\ %s?{,}"
PATHS = [
    "group",
    "n",
    "n",
    "v",
    "v",
    "v",
    "deep.n",
    "list.0",
    "list.01",
    "list.n",
    "",
    "nowhere",
    "v.0",
    _ODD_NAME,
]
INDEXES = "group,n; group,v; v; deep.n; list.0; $key"
_KEY_STARTS = ["a", "a", "A", "a ", "a%", "a_", "B", "é", "\uffff", "😀", "|"]


def random_key(rng: random.Random) -> str:
    return f"{rng.choice(_KEY_STARTS)}{rng.randrange(12)}"


def random_value(rng: random.Random) -> tuple[bytes, bool]:
    """And whether it is sent as JSON."""
    if (kind := rng.random()) < 0.04:
        return rng.choice([b"", b"plain text", b"\xff\xfe", b'{"group":"a"']), False
    if kind < 0.12:
        return rng.choice(_ANY).encode(), True
    # Most values are ordinary, as one awkward member may keep a database from reading the rest.
    members = [
        ("group", rng.choice(_GROUPS)),
        ("n", rng.choice(_NUMBERS if rng.random() < 0.3 else ["1", "2", "2.5", "10", "-3"])),
        ("v", rng.choice(_ANY)),
        ("deep", rng.choice(['{"n":1}', '{"n":"a"}', '[{"n":1}]', '{"n":null}', "1"])),
        ("list", rng.choice(["[1,2]", '["a"]', '{"0":2,"01":1}', '[{"n":1}]', "[]", "1", '"a"'])),
        (_ODD_NAME, rng.choice(["1", '"a"'])),
    ]
    members = [member for member in members if rng.random() < 0.85]
    if kind < 0.17:
        members.append(("n", "7"))
    text = "{" + ",".join(f"{json.dumps(name)}:{value}" for name, value in members) + "}"
    return (f" {text}".encode(), False) if kind > 0.95 else (text.encode(), True)


def parsed(value: bytes | str) -> Any:
    try:
        return json.loads(value if isinstance(value, str) else value.decode(), parse_float=Decimal)
    except ValueError:
        return ABSENT


def random_query(rng: random.Random) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """A filter and a sort, often of a shape that one of `INDEXES` serves."""
    condition, paths = _random_filter(rng, 2), rng.sample(PATHS, rng.randrange(3))
    if (shape := rng.random()) < 0.45:
        group, paths = (
            {"EQ": {"group": parsed(rng.choice(_GROUPS))}},
            rng.choice([["n"], ["v"], ["v", "n"], []]),
        )
        others = rng.choice([[], [], [condition], [_random_leaf(rng, paths[0] if paths else "n")]])
        condition = {"AND": [group, *others]}
    elif shape < 0.7:
        path = rng.choice(["v", "v", "deep.n", "list.0"])
        condition = _random_leaf(rng, path) if shape < 0.62 else {"NEQ": {"nowhere": 0}}
        paths = rng.choice([[path], [path], []])
    return condition, [{"key": path, "order": rng.choice(["ASC", "DESC"])} for path in paths]


def _random_filter(rng: random.Random, depth: int) -> dict[str, Any]:
    if depth and rng.random() < 0.4:
        return {rng.choice(["AND", "OR"]): [_random_filter(rng, depth - 1) for _ in range(2)]}
    return _random_leaf(rng, rng.choice(PATHS))


def _random_leaf(rng: random.Random, path: str) -> dict[str, Any]:
    word = rng.choice(["EQ", "NEQ", "IN", "IN", "GT", "GTE", "LT", "LTE"])
    if word == "IN":
        return {word: {path: list(map(parsed, rng.sample(_ANY, rng.choice([0, 3, 20]))))}}
    choices = rng.choice([["1", '"a"', "2"], _ANY if word in ("EQ", "NEQ") else _ORDERED])
    return {word: {path: parsed(rng.choice(choices))}}
