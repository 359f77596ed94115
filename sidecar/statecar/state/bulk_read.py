"""Asks a driver for many values, within the memory budget."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from statecar.errors import BadRequest, StateError, StoreFailure
from statecar.state import garbage
from statecar.state.batches import BATCH_BYTES
from statecar.state.budget import Claim, Use
from statecar.state.reads import Result
from statecar.stores.base import Driver, Read, Record

# A batch is held several times over as it comes off the wire, and may be one value of the largest size.
_BOUNDED_READ_BYTES = 4 * BATCH_BYTES
_FEW_KEYS = 16
_SMALL_VALUE_BYTES = 32 * 1024


async def read_some(
    driver: Driver[Any],
    stored_keys: list[str],
    read: Read,
    partitions: Mapping[str, str],
    room: Claim,
    *,
    usual_bytes: int,
    largest_bytes: int,
) -> Sequence[Result]:
    """The results for the first of these keys, as they are stored. The sizes are those of one value."""
    if driver.bounds_reads:
        read.max_bytes, at_most = BATCH_BYTES, _BOUNDED_READ_BYTES
    else:
        stored_keys = stored_keys[: Use.READ.share // largest_bytes]
        at_most = len(stored_keys) * largest_bytes
    reads = [_in_partition(read, each) for each in dict.fromkeys(map(partitions.get, stored_keys))]
    # One bulk read is cheaper than several gets, but only a few have room at once.
    if (
        driver.bounds_reads
        and len(stored_keys) <= _FEW_KEYS
        and len(reads) == 1
        and usual_bytes <= _SMALL_VALUE_BYTES
        and not room.fits(3 * at_most)
        and (small := await _get_if_small(driver, stored_keys, reads[0], room))
    ):
        return small
    await room.resize(at_most)
    if len(reads) == 1:
        return await driver.get_many(stored_keys, reads[0])
    # A bulk read has one partition key, and most drivers merge concurrent reads anyway.
    return await _each_or_its_error(
        driver.get(key, _in_partition(read, partitions.get(key))) for key in stored_keys
    )


async def _get_if_small(
    driver: Driver[Any], stored_keys: list[str], read: Read, room: Claim
) -> list[Result] | None:
    """None if any value is large or unreadable. The driver bounds gets, so only what is kept counts."""
    all_are_small, read = True, replace(read, max_bytes=None)

    async def get(key: str) -> Record | None:
        nonlocal all_are_small
        record = await driver.get(key, read)
        if record and len(record.value) > _SMALL_VALUE_BYTES:
            garbage.handled(len(record.value))
            all_are_small = False
        return record if all_are_small else None

    await room.resize(len(stored_keys) * _SMALL_VALUE_BYTES)
    found = await _each_or_its_error(map(get, stored_keys))
    if all_are_small and not any(isinstance(result, StateError) for result in found):
        return found
    room.release()
    return None


def _in_partition(read: Read, partition: str | None) -> Read:
    return replace(read, metadata={**read.metadata, "partitionKey": partition}) if partition else read


async def _each_or_its_error(reads: Iterable[Awaitable[Record | None]]) -> list[Result]:
    """Raises for a fault of the whole store."""
    found: list[Result] = []
    for result in await asyncio.gather(*reads, return_exceptions=True):
        if isinstance(result, BaseException) and not isinstance(result, StoreFailure | BadRequest):
            raise result
        found.append(result)
    return found
