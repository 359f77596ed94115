"""One key of an app's state, free of any store's prefix, encryption and compression."""

import math
import time

import msgspec

from statecar.state.keys import OWN, PLAIN, SEPARATOR, Space
from statecar.state.reads import Record
from statecar.state.sameness import EXPIRY_SLACK_SECONDS, same_value
from statecar.text import quote

PLAIN_KEYS, ACTOR_STATE = "plain keys", "actor state"


class TransferError(Exception):
    """Ends the command; the message names the cause."""


class Name(msgspec.Struct, frozen=True, gc=False):
    key: str
    actor_type: str | None = None
    actor_id: str | None = None
    partition: str | None = None
    """The `partitionKey` that the app chose, in a store that has them."""
    is_own: bool = False
    """A lock or a receipt, which only `reencrypt` touches."""

    @property
    def space(self) -> Space:
        """Also works for Dapr's internal actor types, which the API refuses but a transfer must carry."""
        if self.actor_type is None:
            return OWN if self.is_own else PLAIN
        return Space(True, f"{self.actor_type}{SEPARATOR}{self.actor_id}{SEPARATOR}")

    @property
    def kind(self) -> str:
        """The two kinds lie under different prefixes, so a wrong manifest can miss one alone."""
        return PLAIN_KEYS if self.actor_type is None else ACTOR_STATE

    @property
    def metadata(self) -> dict[str, str]:
        return {"partitionKey": self.partition} if self.partition else {}

    def is_under(self, prefix: str) -> bool:
        """A prefix selects plain keys only."""
        return not prefix or (self.actor_type is None and self.key.startswith(prefix))

    def without_partition(self) -> "Name":
        """For comparing names across stores, as one may have partitions and the other none."""
        return msgspec.structs.replace(self, partition=None) if self.partition else self

    def __str__(self) -> str:
        actor = (
            f" of the actor {quote(self.actor_type)} {quote(self.actor_id or '')}" if self.actor_type else ""
        )
        return f"the key {quote(self.key)}{actor}"


class Entry(msgspec.Struct, gc=False):
    name: Name
    value: bytes
    expires_at: float | None = None
    ttl: int | None = None
    """In place of `expires_at`: seconds from when it is written."""

    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    def seconds_left(self) -> int | None:
        """Rounded up, so that the copy never expires before the original."""
        return self.ttl if self.expires_at is None else max(math.ceil(self.expires_at - time.time()), 1)

    def outlasts(self, record: Record) -> bool:
        """Whether this entry's `ttl`, counted from now, ends later than the record's expiry."""
        if not (self.ttl and record.expires_at):
            return False
        return time.time() + self.ttl > record.expires_at + EXPIRY_SLACK_SECONDS

    def difference(self, record: Record) -> str | None:
        if not same_value(self.value, record.value):
            return "another value"
        if record.expires_at is None:
            same = self.expires_at is None and self.ttl is None
        elif self.ttl:
            same = record.expires_at <= time.time() + self.ttl + EXPIRY_SLACK_SECONDS
        else:
            same = abs(record.expires_at - (self.expires_at or 0)) <= EXPIRY_SLACK_SECONDS
        return None if same else "another expiry"


def counted(keys: int) -> str:
    return f"{keys:,} key{'' if keys == 1 else 's'}"
