"""Which of an app's keys a call is about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from statecar.errors import BadRequest
from statecar.state.keys import PLAIN, SEPARATOR, Space, check_key, check_length
from statecar.state.options import SCAN_OPTIONS, options_in
from statecar.state.retries import RetryPolicy


@dataclass(frozen=True)
class Scope:
    """Plain keys or, with `actor_type`, that type's state, whose keys are shown as `<id>||<key>`."""

    prefix: str = ""
    actor_type: str | None = None
    actor_key: str | None = None
    """Only this one of each actor's keys."""
    consistency: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    retry: RetryPolicy | None = None
    key: str | None = None
    """Only this key, which takes no scan to find."""

    @classmethod
    def of(
        cls,
        metadata: Mapping[str, str],
        options: Mapping[str, str] | None = None,
        retry: RetryPolicy | None = None,
    ) -> Self:
        """Options may come as request metadata, which is all that Dapr's SDKs can add to a query."""
        _, own_retry = options_in(metadata, SCAN_OPTIONS)
        retry = retry or own_retry
        named = {name.lower(): value for name, value in (*metadata.items(), *(options or {}).items())}
        actor_type, actor_key = named.get("actortype") or None, named.get("actorkey") or None
        return cls(named.get("prefix", ""), actor_type, actor_key, named.get("consistency"), metadata, retry)

    def __post_init__(self) -> None:
        if self.actor_key and not self.actor_type:
            raise BadRequest("actorKey needs an actorType")
        if self.actor_type:
            Space.of_actor_type(self.actor_type)
        if self.prefix and self.actor_type:
            check_length(self.prefix, "prefix")
        elif self.prefix:
            check_key(self.prefix)
        if self.key is not None:
            check_length(self.key, "key")
            if self.prefix or self.actor_key:
                raise BadRequest("key names one key: leave out prefix and actorKey")
            if not self.space.holds(self.key):
                raise BadRequest("the key must be <id>||<key> with an actorType, and have no || without one")

    @cached_property
    def space(self) -> Space:
        return Space.of_actor_type(self.actor_type) if self.actor_type else PLAIN

    def holds(self, key: str) -> bool:
        if self.key is not None:
            return key == self.key
        if not (key.startswith(self.prefix) and self.space.holds(key)):
            return False
        return self.actor_key is None or self.actor_key == key.partition(SEPARATOR)[2]
