"""One pass over the names of an app's keys and actor state, which can start from where another stopped."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import msgspec

from statecar.errors import StateError
from statecar.state.keys import SEPARATOR
from statecar.stores.base import Record
from statecar.transfer.endpoint import Endpoint, Stored
from statecar.transfer.entries import Name, TransferError

_KEYS_PER_PAGE = 1024


class Position(msgspec.Struct, frozen=True):
    part: int = 0
    """Which of a store's prefixes, or how many entries of a file."""
    cursor: str | None = None


Rows = list[tuple[Name, Record | StateError]]


class Walk:
    def __init__(self, endpoint: Endpoint, prefix: str = "", *, actors: bool = True) -> None:
        """With `prefix`, only plain keys that start with it."""
        plan = endpoint.plan
        if not plan.capabilities.scan:
            raise TransferError(f"{endpoint} cannot list its keys")
        self.endpoint, self.prefix = endpoint, prefix
        self.actor_keys_left_out = 0
        # Without actorStateStore they are another Component's, which may have other encryption keys.
        self._actors = actors and plan.common.actor_store and not prefix
        self._roots = [plan.prefix + prefix]
        if self._actors and not endpoint.actor_root.startswith(plan.prefix):
            self._roots.append(endpoint.actor_root)

    async def rows(
        self, read: Callable[[Sequence[Name]], Awaitable[list[Stored]]], start: Position
    ) -> AsyncIterator[tuple[Rows, Position | None]]:
        """Small batches. One that ends a page comes with the position after it."""
        at = start
        while at.part < len(self._roots):
            page = await self.endpoint.scan(self._roots[at.part], at.cursor, _KEYS_PER_PAGE)
            names = [name for key in dict.fromkeys(page.keys) if (name := self._name(key, page.partitions))]
            at = Position(at.part + (page.cursor is None), page.cursor)
            while True:
                found = await read(names) if names else []
                rows = [(name, each) for name, each in zip(names, found, strict=False) if each is not None]
                del names[: len(found)]
                yield rows, None if names else at
                if not names:
                    break

    def _name(self, stored: str, partitions: dict[str, str]) -> Name | None:
        prefix, actor_root = self.endpoint.plan.prefix, self.endpoint.actor_root
        if stored.startswith(prefix) and (key := stored[len(prefix) :]) and SEPARATOR not in key:
            return Name(key, partition=partitions.get(stored))
        parts = stored[len(actor_root) :].split(SEPARATOR, 2)
        if stored.startswith(actor_root) and len(parts) == 3 and all(parts):
            if self._actors:
                return Name(parts[2], parts[0], parts[1])
            self.actor_keys_left_out += 1
        return None
