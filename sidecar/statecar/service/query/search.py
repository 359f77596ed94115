"""Dapr's query: filter, sort and page."""

import bisect
import re
import sys
from dataclasses import dataclass
from typing import Any

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.service.query.filters import compile_filter
from statecar.service.query.matches import each_match
from statecar.service.query.order import Order, Place
from statecar.state.limits import MAX_ITEMS, MAX_REPLY_BYTES, check_reply_size
from statecar.state.reads import Record
from statecar.stores.documents import members, parse, parsed_size, ranked_size

_BYTES_PER_ROW = 600


@dataclass
class Page:
    rows: list[tuple[str, Record]]
    token: str | None


@dataclass(slots=True)
class _Row:
    place: Place
    values: list[Any]
    record: Record
    size: int
    """Toward the limit on a reply."""
    room: int
    """In the memory budget."""


async def search(service: StateService, name: str, text: bytes, scope: Scope) -> Page:
    with BudgetedScan(service, name, scope) as scan:
        await scan.reserve(parsed_size(text, "query"))
        page = await _search(service, scan, text)
        await scan.wait_to_reply(sum(len(key) + len(record.value) for key, record in page.rows))
        return page


async def _search(service: StateService, scan: BudgetedScan, text: bytes) -> Page:
    written_filter, sort, paging = members(parse(text, "query"), "the query", "filter", "sort", "page")
    test, order = compile_filter(written_filter), Order(sort or [])
    limit, token = members(paging, "page", "limit", "token")
    written_limit = "0" if limit is None else str(limit)
    if not (match := re.fullmatch(r"([0-9]{1,5})(\.0+)?", written_limit)) or int(match[1]) > MAX_ITEMS:
        raise BadRequest(f"page.limit must be a whole number, at most {MAX_ITEMS}")
    limit = int(match[1])
    is_after = await order.after_token(token, scan) if token else None

    rows: list[_Row] = []
    first_left_out: Place | None = None
    size = 0

    def take(key: str, record: Record, document: Any) -> bool:
        nonlocal first_left_out, size
        values = order.values(document)
        place = order.place(values, key)
        if (is_after and not is_after(place, values)) or (first_left_out and first_left_out < place):
            return True
        row_size = len(record.value) + sum(map(ranked_size, values))
        if not limit:
            check_reply_size(size + row_size)
            if len(rows) == MAX_ITEMS:
                raise BadRequest(f"the results are over the limit of {MAX_ITEMS} items: set page.limit")
        # A row also keeps a copy of the strings and numbers that it is sorted by.
        room = row_size + min(sum(map(sys.getsizeof, values)), len(record.value)) + _BYTES_PER_ROW
        if not scan.try_to_keep(room):
            return False
        bisect.insort(rows, _Row(place, values, record, row_size, room), key=lambda row: row.place)
        size += row_size
        while limit and (len(rows) > limit or (size > MAX_REPLY_BYTES and len(rows) > 1)):
            left_out = rows.pop()
            first_left_out = left_out.place
            size -= left_out.size
            scan.give_back(left_out.room)
        return True

    await each_match(service, scan, test, take)
    following = order.token(rows[-1].values, rows[-1].place[-1]) if first_left_out else None
    return Page([(row.place[-1], row.record) for row in rows], following)
