"""Finds the keys that differ between a move's source and its target."""

import asyncio
import time
from collections.abc import Sequence

from statecar.errors import StateError
from statecar.moving.sides import Side, cannot_move
from statecar.state.move_journal import Name
from statecar.state.reads import Record, Result
from statecar.state.sameness import EXPIRY_SLACK_SECONDS, same_value


async def differing(source: Side, target: Side, names: Sequence[Name]) -> dict[Name, bool]:
    """Each with whether only a write explains it: the two sides expire a key at slightly different times."""
    found: dict[Name, bool] = {}
    while names:
        originals, copies = await asyncio.gather(source.read_some(names), target.read_some(names))
        for name, original, copy in zip(names, originals, copies, strict=False):
            if isinstance(original, StateError):
                raise cannot_move(name, original)
            if isinstance(copy, StateError) and copy.is_transient:
                raise copy
            if not _same(original, copy):
                found[name] = bool(original and copy) or not _is_expiring(original or copy)
        names = names[min(len(originals), len(copies)) :]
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
