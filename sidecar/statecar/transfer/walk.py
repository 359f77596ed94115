"""One pass over the names of an app's keys and actor state."""

import enum
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from statecar.errors import StateError
from statecar.state.keys import ACTORS, OWN, PLAIN, SEPARATOR
from statecar.state.reads import Record, Result
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Name, TransferError

_KEYS_PER_PAGE = 1024

Rows = list[tuple[Name, Record | StateError]]


class Actors(enum.Enum):
    TAKE = enum.auto()
    SKIP = enum.auto()
    REFUSE = enum.auto()
    """Fail on finding actor state, as it may be another Component's, with other encryption keys."""

    @classmethod
    def of(cls, endpoint: Endpoint, *, skip: bool) -> "Actors":
        return cls.SKIP if skip else cls.TAKE if endpoint.plan.common.actor_store else cls.REFUSE


class Walk:
    def __init__(self, endpoint: Endpoint, prefix: str, actors: Actors, *, with_own: bool = False) -> None:
        """With `prefix`, only plain keys that start with it. `with_own` adds locks and receipts."""
        plan = endpoint.plan
        if not plan.capabilities.scan:
            raise TransferError(f"{endpoint} cannot list its keys")
        self.endpoint, self.prefix = endpoint, prefix
        self.actors = Actors.SKIP if prefix else actors
        self._spaces = [PLAIN, ACTORS] if self.actors is Actors.TAKE else [PLAIN]
        if self.actors is Actors.REFUSE:
            self._spaces.insert(0, ACTORS)  # so that the refusal comes before anything is copied
        if with_own:
            self._spaces.append(OWN)

    async def names(self) -> AsyncIterator[list[Name]]:
        """Yields the names a page at a time."""
        for space in self._spaces:
            async for page in self.endpoint.scan(space, self.prefix).pages(_KEYS_PER_PAGE):
                keys = dict.fromkeys(page.keys)
                if space.actors:
                    yield list(map(self._actor_name, keys))
                else:
                    yield [Name(key, partition=page.partitions.get(key), is_own=space is OWN) for key in keys]

    async def rows(self, read: Callable[[Sequence[Name]], Awaitable[list[Result]]]) -> AsyncIterator[Rows]:
        """Yields names with their values, in batches small enough to keep in memory."""
        async for names in self.names():
            while names:
                found = await read(names)
                yield [(name, each) for name, each in zip(names, found, strict=False) if each is not None]
                del names[: len(found)]

    def found_nothing(self) -> TransferError:
        suspects = "--prefix, --app-id" if self.prefix else "--app-id"
        return TransferError(
            f"found no keys in {self.endpoint}: check {suspects}, and the Component's address and keyPrefix; "
            "if it is empty, give --allow-empty"
        )

    def _actor_name(self, path: str) -> Name:
        actor_type, actor_id, key = path.split(SEPARATOR, 2)
        name = Name(key, actor_type, actor_id)
        if self.actors is Actors.REFUSE:
            raise TransferError(
                f"{self.endpoint} has actor state, such as {name}, but its Component lacks actorStateStore: "
                "add that to take it too, or give --skip-actors"
            )
        return name
