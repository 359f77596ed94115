"""What a document has at a path, as a term that MongoDB compares and sorts as the sidecar does.

MongoDB's own paths look into arrays, take a missing field for null, and put booleans after strings. So a
pipeline works out a term, `{rank, scalar}`, for each path, and everything exact is said of terms.
"""

from decimal import Decimal
from typing import Any

from statecar.stores.query import Number

Expression = Any

UNSURE, MISSING, NULL, BOOLEAN, NUMBER, STRING, CONTAINER = range(-1, 6)

_MOST_STEPS = 8
_MOST_PATH_CHARACTERS = 500
# From here on, a double's shortest digits and its exact value can lie on two sides of an integer.
_EXACT_DOUBLES = 2**53


def can_follow(path: str) -> bool:
    """MongoDB would read the other paths as operators or variables, or refuse them."""
    steps = _steps(path)
    is_short = len(steps) <= _MOST_STEPS and len(path) <= _MOST_PATH_CHARACTERS
    return is_short and all(step and not step.startswith("$") and "\0" not in step for step in steps)


def field(path: str) -> str | None:
    """The path's name in a query or an index. None if a step may be a position in an array."""
    steps = _steps(path)
    return ".".join(["value", *steps]) if can_follow(path) and not any(map(str.isdigit, steps)) else None


def term(path: str, most_string_bytes: int | None = None) -> Expression:
    """`UNSURE` for a BSON type that JSON lacks, a double that is too large, and a string that is too long."""
    is_string = [_is("$$found", "string")]
    if most_string_bytes:
        is_string = [
            {"$cond": [*is_string, {"$lte": [{"$strLenBytes": "$$found"}, most_string_bytes]}, False]}
        ]
    is_small = [{"$gt": ["$$found", -_EXACT_DOUBLES]}, {"$lt": ["$$found", _EXACT_DOUBLES]}]
    cases = [
        (*is_string, STRING, "$$found"),
        (_is("$$found", "int", "long"), NUMBER, "$$found"),
        ({"$and": [_is("$$found", "double"), *is_small]}, NUMBER, "$$found"),
        (_is("$$found", "missing"), MISSING, None),
        (_is("$$found", "null"), NULL, None),
        (_is("$$found", "bool"), BOOLEAN, "$$found"),
        (_is("$$found", "object", "array"), CONTAINER, None),
    ]
    branches = [{"case": case, "then": {"rank": rank, "scalar": scalar}} for case, rank, scalar in cases]
    ranked = {"$switch": {"branches": branches, "default": of(UNSURE)}}
    return {"$let": {"vars": {"found": _follow(path)}, "in": ranked}}


def of(rank: int, scalar: Any = None) -> dict[str, Any]:
    return {"rank": rank, "scalar": scalar}


def nearest(number: Number) -> tuple[int | float, Number]:
    """A BSON number, and what it stands for. No term's number lies between that and `number`."""
    if not -(2**63) <= number < 2**63:
        beyond = 2**64 if number > 0 else -(2**64)
        return float(beyond), beyond
    if number == int(number) or not -_EXACT_DOUBLES < number < _EXACT_DOUBLES:
        return int(number), int(number)
    return float(number), Decimal(repr(float(number)))


def _steps(path: str) -> list[str]:
    return path.split(".") if path else []


def _is(value: Expression, *types: str) -> Expression:
    return {"$in": [{"$type": value}, list(types)]}


def _follow(path: str) -> Expression:
    found: Expression = {"$ifNull": ["$value", None]}
    for step in _steps(path):
        otherwise: Expression = "$$REMOVE"
        if step.isascii() and step.isdigit() and len(step) < 10:
            otherwise = {"$cond": [_is("$$at", "array"), {"$arrayElemAt": ["$$at", int(step)]}, "$$REMOVE"]}
        inside = {"$cond": [_is("$$at", "object"), f"$$at.{step}", otherwise]}
        found = {"$let": {"vars": {"at": found}, "in": inside}}
    return found
