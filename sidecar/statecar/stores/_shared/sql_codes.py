"""Codes: short byte strings that sort as JSON values do in a query, in any database and any collation.

A code is a digit for the type, and then the string's UTF-8 or the number's digits. Each dialect makes the
same codes in SQL, and indexes hold them, so a change here needs new names for the indexes.

The code of an array, an object or a long value is *coarse*: it sorts in the right place, but other values
share it. No coarse code equals an exact one.
"""

from decimal import Decimal
from typing import Any

from statecar.stores.query import Compare, Number

CODE_BYTES = 400
"""Four codes and as much of a key fit in one entry of PostgreSQL's and InnoDB's indexes."""

ABSENT, NULL, FALSE, TRUE, NEGATIVE, POSITIVE, STRING, ARRAY, OBJECT = (b"%d" % digit for digit in range(9))
UNKNOWN = b"9"
"""In every column of an index, for a row that only the sidecar can judge."""

DIGITS, REVERSED_DIGITS, NEGATIVE_END = "0123456789", "jihgfedcba", "z"
LENGTH_BASE = 100
"""Added to the length of a number's whole part, so that every length has three digits."""

_REVERSE = str.maketrans(DIGITS, REVERSED_DIGITS)
# A database judges no number as large as the first, and cuts the code of one as small as the second.
_HUGE, _TINY = Decimal("1e800"), Decimal("1e-800")


def code_of(value: Any) -> bytes:
    if type(value) is str:
        return (STRING + value[:CODE_BYTES].encode())[:CODE_BYTES]
    if type(value) in (int, Decimal):
        return _number_code(value)[:CODE_BYTES]
    if type(value) is bool:
        return TRUE if value else FALSE
    return {list: ARRAY, dict: OBJECT, type(None): NULL}.get(type(value), ABSENT)


def is_exact(code: bytes) -> bool:
    return len(code) < CODE_BYTES and code < ARRAY


def just_above(code: bytes) -> bytes:
    return code + b"\0"


def passing_range(test: Compare) -> tuple[bytes, bytes]:
    """The least code that may pass, and the least above it that cannot."""
    low, high = (STRING, ARRAY) if type(test.bound) is str else (NEGATIVE, STRING)
    bound = code_of(test.bound)
    may_equal = "=" in test.operator or not is_exact(bound)
    if ">" in test.operator:
        return bound if may_equal else just_above(bound), high
    return low, just_above(bound) if may_equal else bound


def _number_code(number: Number) -> bytes:
    size = min(max(Decimal(number).copy_abs(), _TINY), _HUGE) if number else Decimal(0)
    whole, _, fraction = format(size, "f").partition(".")
    digits = f"{LENGTH_BASE + len(whole)}{(whole + fraction).rstrip('0')}"
    if number < 0:
        return NEGATIVE + (digits.translate(_REVERSE) + NEGATIVE_END).encode()
    return POSITIVE + digits.encode()
