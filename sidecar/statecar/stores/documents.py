"""JSON values as queries see them: exact numbers, dotted paths, and one order across all types.

A value with too many items to parse stays raw text, and only the parts that a path leads to are parsed.
"""

import functools
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from statecar.errors import BadRequest, TooLarge
from statecar.stores.json_bounds import MAX_NESTING, MAX_PARSED_ITEMS, check_nesting, count_items, json_text

MISSING: Any = msgspec.UNSET
NUMBER, STRING = 3, 4
_SCALAR_RANKS = {bool: 2, int: NUMBER, Decimal: NUMBER, str: STRING}
_PARSED_BYTES_PER_BYTE = 32
_PARSED_BYTES_PER_ITEM = 200
_LAST_RAW_INDEX = 1000

Rank = tuple[int, Any]

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
encode = msgspec.json.Encoder(decimal_format="number").encode


def parsed_size(text: bytes, what: str) -> int:
    """About how many bytes `parse` makes of it."""
    if (items := count_items(text)) > MAX_PARSED_ITEMS:
        raise _too_many_items(what)
    return len(text) + _PARSED_BYTES_PER_ITEM * items


def parse(text: bytes, what: str) -> Any:
    if len(text) > MAX_PARSED_ITEMS and count_items(text) > MAX_PARSED_ITEMS:
        raise _too_many_items(what)
    if not text.strip():
        raise BadRequest(f"the {what} is empty")
    check_nesting(text)
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise BadRequest(f"the {what} is malformed: {str(error)[:300]}") from None
    except ArithmeticError:
        raise BadRequest(f"the {what} has a number whose exponent is too large") from None


def document(stored: bytes) -> Any:
    """A value that is not JSON has no fields."""
    try:
        return parse(stored, "value")
    except TooLarge:
        return json_text(stored) or MISSING
    except BadRequest:
        return MISSING


def is_number(value: Any) -> bool:
    return type(value) is int or type(value) is Decimal


def rank(value: Any) -> Rank:
    """Equal for equal values. The order is: missing, null, booleans, numbers, strings, arrays, objects."""
    if scalar_rank := _SCALAR_RANKS.get(type(value)):
        return scalar_rank, value
    if type(value) is list:
        return 5, tuple(map(rank, value))
    if type(value) is dict:
        return 6, tuple((name, rank(value[name])) for name in sorted(value))
    if type(value) is msgspec.Raw:
        raise _too_many_items("value to sort or group by")
    return (1 if value is None else 0), 0


def ranked_size(value: Any) -> int:
    """About how many bytes an array or object holds once it is parsed and ranked; 0 for other values."""
    return _PARSED_BYTES_PER_BYTE * len(encode(value)) if type(value) in (list, dict) else 0


def follower(path: Any, what: str) -> Callable[[Any], Any]:
    """The empty path is the value itself; a step of digits also indexes an array."""
    if not isinstance(path, str) or path.count(".") >= MAX_NESTING:
        raise BadRequest(f'{what} must be a path such as "address.city", of at most {MAX_NESTING} steps')
    steps = [
        (step, int(step) if step.isascii() and step.isdigit() and len(step) < 10 else None)
        for step in (path.split(".") if path else ())
    ]

    def follow(value: Any) -> Any:
        if type(value) is msgspec.Raw:
            return _follow_raw(value, steps)
        for name, index in steps:
            if type(value) is dict:
                value = value.get(name, MISSING)
            elif type(value) is list and index is not None and index < len(value):
                value = value[index]
            else:
                return MISSING
        return value

    def follow_member(value: Any) -> Any:
        return value.get(path, MISSING) if type(value) is dict else follow(value)

    return follow_member if len(steps) == 1 else follow


def members(value: Any, what: str, *names: str) -> list[Any]:
    """These members of an object, or None for each that it lacks. A slip in a name is never skipped."""
    if value is not None and not isinstance(value, dict):
        raise BadRequest(f"{what} must be a JSON object")
    given = {name.strip().lower(): member for name, member in (value or {}).items()}
    found = [given.pop(name.lower(), None) for name in names]
    for unknown in given:
        raise BadRequest(
            f"{what} has the unknown field {encode(unknown[:64]).decode()}: use {', '.join(names)}"
        )
    return found


def _follow_raw(value: msgspec.Raw, steps: list[tuple[str, int | None]]) -> Any:
    for name, index in steps:
        start = memoryview(value)[0]
        if start == ord("{"):
            value = _member_decoder(name).decode(value).wanted
        elif start == ord("[") and index is not None:
            value = _element_decoder(index).decode(value).wanted
        else:
            return MISSING
        if value is MISSING:
            return MISSING
    return document(bytes(value)) if steps else value


@functools.lru_cache(64)
def _member_decoder(name: str) -> msgspec.json.Decoder[Any]:
    """It skips every other member, and makes nothing of them."""
    try:
        struct = msgspec.defstruct("Member", [("wanted", msgspec.Raw, MISSING)], rename={"wanted": name})
    except ValueError:  # the name has a quote, a backslash or a control character
        raise _too_many_items("value under that path") from None
    return msgspec.json.Decoder(struct)


@functools.lru_cache(16)
def _element_decoder(index: int) -> msgspec.json.Decoder[Any]:
    if index > _LAST_RAW_INDEX:
        raise _too_many_items("value under that path")
    names = [*(f"skipped{number}" for number in range(index)), "wanted"]
    fields = [(name, msgspec.Raw, MISSING) for name in names]
    return msgspec.json.Decoder(msgspec.defstruct("Element", fields, array_like=True))


def _too_many_items(what: str) -> TooLarge:
    return TooLarge(f"the {what} is over the limit of {MAX_PARSED_ITEMS} JSON names and values")
