"""Dapr's key scheme: `<prefix>||<key>`, and `<app-id>||<type>||<id>||<key>` for actors."""

import re
from typing import Self

import msgspec

from statecar.errors import BadRequest, IllegalKey
from statecar.state.limits import MAX_KEY_BYTES
from statecar.stores.locks import OWN_PATH
from statecar.text import quote

SEPARATOR = "||"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SURELY_SHORT = MAX_KEY_BYTES // 4  # no character takes more than four bytes


class ReservedActorType(BadRequest):
    pass


class Space(msgspec.Struct, frozen=True, gc=False):
    """Whose keys a call names: the app's own, or its actors'. A key is relative to its space."""

    actors: bool = False
    path: str = ""
    """Among actors: nothing for all, `<type>||` for those of one type, or `<type>||<id>||` for one."""

    @classmethod
    def of_actor_type(cls, actor_type: str) -> Self:
        if actor_type.startswith("dapr.internal."):
            raise ReservedActorType(f"the actor type {quote(actor_type)} is reserved for Dapr's own use")
        return cls(True, _part(actor_type, "actor type"))

    @classmethod
    def of_actor(cls, actor_type: str, actor_id: str) -> Self:
        return cls(True, cls.of_actor_type(actor_type).path + _part(actor_id, "actor id"))

    @property
    def is_one_actor(self) -> bool:
        return self.path.count(SEPARATOR) == 2

    def holds(self, key: str) -> bool:
        """False for the other kind's keys, and for the keyspace record."""
        if self is OWN:
            return True
        if self is PLAIN:
            return key != "" and SEPARATOR not in key
        if self is OUTBOX:
            return is_outbox_marker(self.path + key)
        parts = (self.path + key).split(SEPARATOR, 2)
        return all(parts) and len(parts) == (3 if self.actors else 1)


PLAIN = Space()
ACTORS = Space(actors=True)
OUTBOX = Space(path="outbox-")
"""The markers by which daprd's outbox learns that a transaction was stored. They have no app's prefix."""
OWN = Space(path=OWN_PATH)
"""Locks, fencing counters and receipts. They are encoded like values, and a move carries them."""


def is_outbox_marker(stored_key: str) -> bool:
    return stored_key.startswith(OUTBOX.path) and bool(_UUID.fullmatch(stored_key, len(OUTBOX.path)))


def _part(part: str, label: str) -> str:
    check_length(part, label)
    if blurs_separator(part):
        raise IllegalKey(f"the {label} {quote(part)} must not contain || or end with |")
    return part + SEPARATOR


def check_key(key: str) -> None:
    if not 0 < len(key) <= _SURELY_SHORT:
        check_length(key, "key")
    if SEPARATOR in key:
        raise IllegalKey(f"input key/keyPrefix {quote(key)} can't contain '||'")


def check_length(key: str, label: str) -> None:
    if not key:
        raise BadRequest(f'"{label}" is a required field')
    if len(key.encode()) > MAX_KEY_BYTES:
        raise BadRequest(f"the {label} {quote(key)} is over the key length limit of {MAX_KEY_BYTES} bytes")


def blurs_separator(part: str) -> bool:
    """Whether two different keys could be stored under one name with this part in front."""
    return SEPARATOR in part or part.endswith("|")
