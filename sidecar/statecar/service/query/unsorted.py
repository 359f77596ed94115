"""A query with no sort, by scan. It stops once its page is full, and the next page goes on from there."""

import hashlib

import msgspec

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan, KeyOrder, cursor_after, is_in_key_order
from statecar.service.keyspace.tokens import foreign_token, make_token, place_of, read_token
from statecar.service.query.matches import Matches
from statecar.service.query.rows import Rows
from statecar.state.indexes import IndexSetAside
from statecar.state.reads import KeyPage
from statecar.state.scan import KEYS_PER_PAGE
from statecar.state.store import Store

FEW_KEYS = 1000
"""So many are put in key order here, if the store has no order of its own."""
_MOST_LISTINGS = 8
_FULL_PAGE_KEYS = 128
_DIGEST_BYTES = 7


class Bookmark(msgspec.Struct, array_like=True):
    """A place in the store's own order. A page may differ when it is listed again, so no count will do."""

    cursor: str | None = None
    given: bytes = b""
    """The digests of the keys that have been returned from the page at `cursor`."""

    @staticmethod
    def of(token: str, scan: BudgetedScan, store: Store) -> "Bookmark | None":
        """None for any other kind of token."""
        try:
            return msgspec.json.decode(read_token(token, _subject(scan, store)), type=Bookmark)
        except BadRequest:
            return None
        except ValueError:
            raise foreign_token() from None


async def in_key_order(
    scan: BudgetedScan, store: Store, matches: Matches, rows: Rows, after: str | None
) -> bool:
    """False, with nothing taken, if the store has many keys and no order for them."""
    if not scan.orders_keys(store):
        if (page := await _few_keys(scan)) is None:
            return False
        page.keys = sorted({key for key in page.keys if after is None or key > after})
        await matches.from_keys(page, rows.take, rows.overflowed)
        return True
    scan.order, cursor = KeyOrder(), None if after is None else cursor_after(after)
    while True:
        page = await scan.page(cursor, min(max(_FULL_PAGE_KEYS, matches.keys_read), KEYS_PER_PAGE))
        if not is_in_key_order(page):
            raise IndexSetAside("the index of keys is no longer ready")
        if await matches.from_keys(page, rows.take, rows.overflowed) or (cursor := page.cursor) is None:
            return True


async def in_store_order(
    scan: BudgetedScan, store: Store, matches: Matches, rows: Rows, at: Bookmark
) -> str | None:
    """Returns the next page's token."""
    scan.pin.hold(store)
    scan.is_unindexed = True
    given = {at.given[start : start + _DIGEST_BYTES] for start in range(0, len(at.given), _DIGEST_BYTES)}
    cursor, stride = at.cursor, _FULL_PAGE_KEYS
    while True:
        page, before = await scan.page(cursor, stride), len(rows)
        digests = {key: _digest(key) for key in page.keys}
        page.keys = [key for key, digest in digests.items() if digest not in given]
        if await matches.from_keys(page, rows.take_next, rows.overflowed):
            given.update(digests[key] for key, _ in rows.found()[before:])
            bookmark = Bookmark(cursor, b"".join(sorted(given)[: 2 * KEYS_PER_PAGE]))
            return make_token(msgspec.json.encode(bookmark), _subject(scan, store))
        if (cursor := page.cursor) is None:
            return None
        given.difference_update(digests.values())
        stride = KEYS_PER_PAGE if len(rows) == before and len(page.keys) == len(digests) else _FULL_PAGE_KEYS


async def _few_keys(scan: BudgetedScan) -> KeyPage | None:
    found = KeyPage([], None)
    for _ in range(_MOST_LISTINGS):
        page = await scan.page(found.cursor, KEYS_PER_PAGE)
        found = KeyPage(found.keys + page.keys, page.cursor, found.partitions | page.partitions)
        if len(found.keys) > FEW_KEYS:
            break
        await scan.reserve(sum(map(len, page.keys)))
        if page.cursor is None:
            return found
    return None


def _subject(scan: BudgetedScan, store: Store) -> object:
    return "unsorted", place_of(store), scan.scope.prefix, scan.scope.actor_type


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest()
