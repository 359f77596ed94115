"""What can be told of JSON text without building its values."""

from array import array
from itertools import accumulate

import msgspec

from statecar.errors import BadRequest

MAX_NESTING = 128
MAX_PARSED_ITEMS = 200_000

_TOO_DEEP = MAX_NESTING + 1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_SEPARATORS = bytes(set(range(256)) - set(b'"[{,:'))
_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)


def json_text(value: bytes) -> msgspec.Raw | None:
    """The value less the space around it, or None if HTTP would not have taken it as a value."""
    try:
        check_nesting(value)
        if not value.isascii():
            value.decode()
        return _ANY_JSON.decode(value)
    except (BadRequest, ValueError):
        return None


def is_json(value: bytes) -> bool:
    """Space around it would be lost, and may be data: a space and a digit are also a protobuf message."""
    return (text := json_text(value)) is not None and len(text) == len(value)


def check_nesting(json_text: bytes) -> None:
    """Linear in the text's length, and done before any parser recurses into it."""
    # `replace` finds a rare byte many times faster than `count` does.
    if (
        len(json_text) - len(json_text.replace(b"[", b"", _TOO_DEEP).replace(b"{", b"", _TOO_DEEP))
        <= MAX_NESTING
    ):
        return
    brackets = _outside_strings(json_text, _NOT_STRUCTURE)
    if max(accumulate(array("b", brackets.translate(_DEPTH_STEPS))), default=0) > MAX_NESTING:
        raise BadRequest(f"the JSON is over the nesting limit of {MAX_NESTING} levels")


def count_items(json_text: bytes) -> int:
    """About how many names and values a parser would make of it, each far larger than its text."""
    return len(_outside_strings(json_text, _NOT_SEPARATORS))


def _outside_strings(json_text: bytes, dropped: bytes) -> bytes:
    kept = json_text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, dropped)
    return b"".join(kept.replace(b'""', b"").split(b'"')[::2])
