"""Finds the keys that differ between a move's source and its target."""

import time
from collections import deque
from collections.abc import Sequence

from statecar.errors import StateError
from statecar.moving.sides import Side, cannot_move
from statecar.state.move_journal import Name
from statecar.state.reads import Record, Result
from statecar.state.sameness import EXPIRY_SLACK_SECONDS, same_value


async def differing(source: Side, target: Side, names: Sequence[Name]) -> dict[Name, bool]:
    """Each with whether only a write explains it: the two sides expire a key at slightly different times."""
    found: dict[Name, bool] = {}
    # Each side reads ahead by itself, so one database works while the other's reply is handled.
    of_target, copies = target.read(names), deque[tuple[Name, Result]]()
    async for batch in source.read(names):
        for name, original in batch:
            if not copies:
                copies.extend(await anext(of_target))
            _, copy = copies.popleft()
            if isinstance(original, StateError):
                raise cannot_move(name, original)
            if isinstance(copy, StateError) and copy.is_transient:
                raise copy
            if not _same(original, copy):
                found[name] = bool(original and copy) or not _is_expiring(original or copy)
    return found


async def lacking(source: Side, names: Sequence[Name]) -> list[Name]:
    return [name async for batch in source.read(names, as_stored=True) for name, found in batch if not found]


def _same(original: Record | None, copy: Result) -> bool:
    if not (original and isinstance(copy, Record)):
        return original is copy
    if (original.expires_at is None) != (copy.expires_at is None):
        return False
    gap = abs((original.expires_at or 0) - (copy.expires_at or 0))
    return gap <= EXPIRY_SLACK_SECONDS and same_value(original.value, copy.value)


def _is_expiring(found: Result) -> bool:
    expiry = found.expires_at if isinstance(found, Record) else None
    return expiry is not None and expiry < time.time() + EXPIRY_SLACK_SECONDS
