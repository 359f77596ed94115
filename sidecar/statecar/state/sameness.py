"""When a key's copy in another database counts as the same."""

import json

import msgspec

# Stores round to seconds, a write takes time to land, and clocks differ.
EXPIRY_SLACK_SECONDS = 30
_parse_keeping_digits = json.JSONDecoder(
    parse_int=msgspec.Raw, parse_float=msgspec.Raw, parse_constant=msgspec.Raw
).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def same_value(one: bytes, other: bytes) -> bool:
    """A layout that parses JSON may change whitespace and the order of members, but no digit."""
    if one == other:
        return True
    try:
        return one.strip() == one and other.strip() == other and _canonical(one) == _canonical(other)
    except (ValueError, RecursionError):
        return False


def _canonical(value: bytes) -> bytes:
    return _encode_sorted(_parse_keeping_digits(value.decode()))
