"""Finds the writes of an app that would fail, or go astray, in a target that has shards."""

from collections.abc import Sequence

from statecar.moving.sides import describe, space_of, split
from statecar.state.keys import ACTORS, PLAIN
from statecar.state.move_journal import Name
from statecar.state.store import Shard, Store, Write
from statecar.stores.locks import LOCK_NAME, OWN_PATH
from statecar.text import quote

_LOCK = OWN_PATH + LOCK_NAME


def objection(source: Store, target: Store, written: Sequence[Name]) -> str:
    """To keys that the app has written together. A receipt is left out, as it is placed to suit them."""
    names = [name for name in written if space_of(name) in (PLAIN, ACTORS) or name[0].startswith(_LOCK)]
    shards = {_shard(target, name): name for name in names}
    if len(shards) > 1:
        first, second, *_ = map(_describe, shards.values())
        return (
            f"the app uses {first} and {second} in one write, which the target would refuse, as they lie "
            "in different shards: choose another target"
        )
    for name in names:
        if _needs_its_partition(target, name) and not _needs_its_partition(source, name):
            return (
                f"the app writes {_describe(name)} with a partitionKey, which the source ignores, so it "
                "would not find its keys in the target: stop sending it, or choose another target"
            )
    return ""


def _describe(name: Name) -> str:
    return f"the lock {quote(name[0].removeprefix(_LOCK))}" if name[0].startswith(_LOCK) else describe(name)


def _needs_its_partition(store: Store, name: Name) -> bool:
    return bool(name[1]) and _shard(store, name) != _shard(store, (name[0], ""))


def _shard(store: Store, name: Name) -> Shard | None:
    space, key = split(name)
    partition = store.partition(space) if space.actors else name[1]
    metadata = {"partitionKey": partition} if partition else {}
    return store.shard_of(Write(store.root(space) + key, None, metadata=metadata))
