"""A value at a path, as bytes that sort as `documents.rank` does.

No column is the start of another, so a row's columns can be joined. Long strings and numbers are cut short,
and arrays and objects keep only their type: two such columns may be equal though the values are not.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from statecar.stores.documents import MISSING, document
from statecar.stores.query import may_be_encoded

LONGEST_STRING = 128
MOST_DIGITS = 64

UNKNOWN = b"\x02"
"""In place of all the columns of a value that only the sidecar's own reading can judge."""
KEY_MARK = b"\xfd"
"""Comes before the key in a member. UTF-8 never has this byte."""
BEYOND = b"\xff"
"""After a column, it is above every member that starts so."""
NUMBERS = (b"\x20", b"\x23")
STRINGS = (b"\x30", b"\x31")

_WHOLE, _CUT = b"\x01", b"\x02"
_INVERTED = bytes(range(255, -1, -1))
_SHORT_EXPONENTS = {exponent: bytes([128 + exponent]) for exponent in range(-100, 101)}
_SHORT_INTEGER = 10**MOST_DIGITS

Followers = Sequence[Callable[[Any], Any]]


def column(value: Any) -> bytes:
    kind = type(value)
    if kind is str:
        text: bytes = value[: LONGEST_STRING + 1].encode("utf-8", "surrogatepass")
        if len(text) <= LONGEST_STRING:
            return b"\x30" + text.replace(b"\x00", b"\x00\xfe") + b"\x00\x01"
        return b"\x30" + text[:LONGEST_STRING].replace(b"\x00", b"\x00\xfe") + b"\x00\x02"
    if kind is int and 0 < value < _SHORT_INTEGER:  # as `_number` would, but quicker
        digits = b"%d" % value
        return b"\x22%c%b\x01" % (127 + len(digits), digits.rstrip(b"0"))
    if kind is int or kind is Decimal:
        return _number(value)
    if kind is bool:
        return b"\x13" if value else b"\x12"
    if kind is list:
        return b"\x40" + _CUT
    if kind is dict:
        return b"\x50" + _CUT
    return b"\x11" if value is None else b"\x10"


def is_exact(column: bytes) -> bool:
    return column[-1] not in (_CUT[0], _INVERTED[_CUT[0]])


def row(stored: bytes, followers: Followers) -> list[bytes]:
    parsed = document(stored)
    return [UNKNOWN] if _is_unknown(stored, parsed) else [column(follow(parsed)) for follow in followers]


def entries(stored: bytes, digest: bytes, indexes: Sequence[Followers]) -> list[bytes]:
    """For each index, the digest and then the joined `row`. Every save runs this."""
    parsed = document(stored) if any(indexes) else None
    if type(parsed) is not dict and _is_unknown(stored, parsed):
        return [digest + UNKNOWN if followers else digest for followers in indexes]
    found = []
    for followers in indexes:
        entry = digest
        for follow in followers:
            entry += column(follow(parsed))
        found.append(entry)
    return found


def _is_unknown(stored: bytes, parsed: Any) -> bool:
    return type(parsed) is msgspec.Raw or (parsed is MISSING and may_be_encoded(stored))


def _number(value: int | Decimal) -> bytes:
    if not value:
        return b"\x21"
    exact = Decimal(value)
    digits = f"{exact:e}".partition("e")[0].encode().translate(None, b"-.").rstrip(b"0")
    exponent = exact.adjusted()
    scale = _SHORT_EXPONENTS.get(exponent) or (b"\xf0" if exponent > 0 else b"\x10") + (
        exponent + 2**63
    ).to_bytes(8)
    size = scale + digits[:MOST_DIGITS] + (_WHOLE if len(digits) <= MOST_DIGITS else _CUT)
    return b"\x22" + size if value > 0 else b"\x20" + size.translate(_INVERTED)
