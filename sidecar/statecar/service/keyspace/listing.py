"""List keys, and if asked their values, a page at a time."""

import time
from dataclasses import dataclass, field

import msgspec

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan, KeyOrder, cursor_after, is_in_key_order
from statecar.service.keyspace.scope import Scope
from statecar.service.keyspace.tokens import foreign_token, make_token, place_of, read_token
from statecar.service.operations import StateService
from statecar.state.batches import BYTES_PER_KEY, size_of_values
from statecar.state.limits import MAX_ITEMS
from statecar.state.reads import KeyPage, Result
from statecar.state.scan import KEYS_PER_PAGE
from statecar.telemetry.tally import tally

DEFAULT_LIMIT = 1000
_SECONDS_PER_PAGE = 2.0
_MOST_SPARE_KEYS = 4
_PAGE_BYTES = 8 * 2**20


@dataclass
class Listing:
    keys: list[str] = field(default_factory=list)
    values: list[Result] = field(default_factory=list)
    """One for each key, if they were asked for. None of them is None."""
    token: str | None = None


class _Position(msgspec.Struct, array_like=True):
    cursor: str | None = None
    at_end: bool = False
    spare: list[str] = []
    """Redis cannot stop at an exact count, so the few keys beyond the limit travel in the token."""
    partitions: dict[str, str] = {}


async def list_keys(
    service: StateService,
    name: str,
    scope: Scope,
    limit: int = DEFAULT_LIMIT,
    token: str | None = None,
    *,
    order: KeyOrder | None = None,
    values: bool = False,
) -> Listing:
    if not 1 <= limit <= MAX_ITEMS:
        raise BadRequest(f"limit must be from 1 to {MAX_ITEMS}")
    with BudgetedScan(service, name, scope) as scan:
        store = await scan.store()
        scan.pin.hold(store)
        scan.order = order = order or KeyOrder()
        subject: tuple[object, ...] = (name, place_of(store), scope.prefix, scope.actor_type, scope.actor_key)
        subject += (order.start, order.end, order.reverse) if order.is_required else ()
        try:
            at = msgspec.json.decode(read_token(token, subject), type=_Position) if token else _Position()
        except ValueError:
            raise foreign_token() from None
        if not all(map(scope.holds, at.spare)):
            raise foreign_token()
        listing = await _advance(scan, at, limit, values)
    if at.spare or not at.at_end:
        listing.token = make_token(msgspec.json.encode(at), subject)
    return listing


async def _advance(scan: BudgetedScan, at: _Position, limit: int, values: bool) -> Listing:
    """Moves `at` past the keys that it returns."""
    listing, size, stride = Listing(), 0, 0
    deadline = time.monotonic() + _SECONDS_PER_PAGE
    while (
        (at.spare or not at.at_end)
        and (room := limit - len(listing.keys)) > 0
        and time.monotonic() < deadline
        and size < _PAGE_BYTES
    ):
        if at.spare:
            page = KeyPage(at.spare, at.cursor, at.partitions)
        else:
            # Where few keys match, longer strides save round trips; one that finds too many is taken again.
            room = min(room, scan.batch.keys) if values else room
            asked = min(max(room, stride), KEYS_PER_PAGE)
            page = await scan.page(at.cursor, asked)
            if asked > room and len(page.keys) > room + _MOST_SPARE_KEYS:
                stride = 0
                continue
            stride = 0 if page.keys else 4 * asked
            at.cursor, at.at_end = page.cursor, page.cursor is None
        keys = page.keys[:room]
        if values and keys:
            found = await scan.some_values(keys, page.partitions)
            keys = keys[: len(found)]
            listing.keys += [key for key, each in zip(keys, found, strict=True) if each]
            listing.values += filter(None, found)
            added = sum(map(len, keys)) + size_of_values(found)
        else:
            listing.keys += keys
            tally().keys_read += len(keys)
            added = sum(map(len, keys))
        at.spare = page.keys[len(keys) :]
        if at.spare and is_in_key_order(page):
            at.cursor, at.at_end, at.spare = cursor_after(keys[-1]), False, []
        at.partitions = {key: page.partitions[key] for key in at.spare if key in page.partitions}
        size += added
        await scan.reserve(added + BYTES_PER_KEY * len(keys))
    await scan.wait_to_reply(size)
    return listing
