"""Finds the writes of an app that would fail, or go astray, in a target that has shards."""

from collections.abc import Sequence

from statecar.moving.sides import space_of, split
from statecar.state.keys import ACTORS, PLAIN
from statecar.state.move_journal import Name
from statecar.state.store import Shard, Store, Write
from statecar.text import quote


def objection(source: Store, target: Store, written: Sequence[Name]) -> str:
    """To keys that the app has written together. A receipt or a lock is placed to suit them."""
    names = [name for name in written if space_of(name) in (PLAIN, ACTORS)]
    shards = {_shard(target, name): name for name in names}
    if len(shards) > 1:
        first, second, *_ = (quote(key) for key, _ in shards.values())
        return (
            f"the app writes {first} and {second} in one transaction, and the target would refuse that, as "
            "they lie in different shards: choose another target"
        )
    for name in names:
        if _needs_its_partition(target, name) and not _needs_its_partition(source, name):
            return (
                f"the app saves {quote(name[0])} with a partitionKey, which the source does not keep, so it "
                "would not find its keys in the target: stop sending it, or choose another target"
            )
    return ""


def _needs_its_partition(store: Store, name: Name) -> bool:
    return bool(name[1]) and _shard(store, name) != _shard(store, (name[0], ""))


def _shard(store: Store, name: Name) -> Shard | None:
    space, key = split(name)
    partition = store.partition(space) if space.actors else name[1]
    metadata = {"partitionKey": partition} if partition else {}
    return store.shard_of(Write(store.root(space) + key, None, metadata=metadata))
