"""The rows of a query's page, while they are being collected."""

import bisect
import sys
from typing import Any

import msgspec

from statecar.errors import BadRequest, StoreFailure
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.query.order import IsAfter, Order, Place
from statecar.state.limits import MAX_ITEMS, MAX_REPLY_BYTES, check_reply_size
from statecar.state.reads import Record
from statecar.stores.documents import ranked_size
from statecar.text import quote

_BYTES_PER_ROW = 600


class _Row(msgspec.Struct, gc=False):
    place: Place
    values: list[Any]
    record: Record
    size: int
    """Toward the limit on a reply."""
    room: int
    """In the memory budget."""


class Rows:
    """Keeps the first of the matches that it is given, in whatever order those come."""

    def __init__(self, scan: BudgetedScan, order: Order, limit: int, is_after: IsAfter | None) -> None:
        self._scan, self._order, self._limit, self._is_after = scan, order, limit, is_after
        self._rows: list[_Row] = []
        self._size = 0
        self._first_left_out: Place | None = None
        self._last_ordered: Place | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def overflowed(self) -> bool:
        return self._first_left_out is not None

    def is_settled(self) -> bool:
        """Whether no row that the database has yet to give could be on the page."""
        last = self._last_ordered
        return self.overflowed() and last is not None and not last < self._rows[-1].place

    def found(self) -> list[tuple[str, Record]]:
        return [(row.place[-1], row.record) for row in self._rows]

    def token(self) -> str | None:
        return (
            self._order.token(self._rows[-1].values, self._rows[-1].place[-1]) if self.overflowed() else None
        )

    def take(self, key: str, record: Record, document: Any) -> bool:
        values = self._order.values(document)
        return self._take(self._order.place(values, key), values, record)

    def take_ordered(self, key: str, record: Record, document: Any) -> bool:
        values = self._order.values(document)
        place = self._order.place(values, key)
        if self._last_ordered and place < self._last_ordered:
            raise StoreFailure(f"the store gave the key {quote(key)} out of order, so rows may be missing")
        self._last_ordered = place
        return self._take(place, values, record)

    def take_next(self, key: str, record: Record, _document: Any) -> bool:
        """For rows that stay in the order in which they come."""
        return self._take((len(self._rows), key), [], record)

    def _take(self, place: Place, values: list[Any], record: Record) -> bool:
        rows, limit = self._rows, self._limit
        if self._is_after and not self._is_after(place, values):
            return True
        if self._first_left_out and self._first_left_out < place:
            return True
        size = len(record.value) + sum(map(ranked_size, values))
        if not limit:
            check_reply_size(self._size + size)
            if len(rows) == MAX_ITEMS:
                raise BadRequest(f"the results are over the limit of {MAX_ITEMS} items: set page.limit")
        # A row also keeps a copy of the strings and numbers that it is sorted by.
        room = size + min(sum(map(sys.getsizeof, values)), len(record.value)) + _BYTES_PER_ROW
        if not self._scan.try_to_keep(room):
            return False
        row = _Row(place, values, record, size, room)
        if rows and place < rows[-1].place:
            bisect.insort(rows, row, key=lambda row: row.place)
        else:
            rows.append(row)
        self._size += size
        while limit and (len(rows) > limit or (self._size > MAX_REPLY_BYTES and len(rows) > 1)):
            left_out = rows.pop()
            self._first_left_out = left_out.place
            self._size -= left_out.size
            self._scan.give_back(left_out.room)
        return True
