"""Paging tokens. They hold a position and no authority, so they need no signature."""

import base64
import zlib

from statecar.errors import BadRequest
from statecar.state.store import Store


def make_token(position: bytes, subject: object) -> str:
    """`subject` says what is being paged; its `repr` must be the same in every sidecar."""
    return base64.urlsafe_b64encode(_checksum(position, subject) + position).decode().rstrip("=")


def read_token(token: str, subject: object) -> bytes:
    try:
        packed = base64.urlsafe_b64decode(token + "===")
    except ValueError:
        raise foreign_token() from None
    if packed[:4] != _checksum(packed[4:], subject):
        raise foreign_token()
    return packed[4:]


def place_of(store: Store) -> str:
    """For the subject of a token that holds a cursor, which outlasts a move, but no other change of place."""
    return store.gate.lineage


def foreign_token() -> BadRequest:
    return BadRequest("the token was not given for this request: start again without one")


def _checksum(position: bytes, subject: object) -> bytes:
    return zlib.crc32(repr(subject).encode() + position).to_bytes(4)
