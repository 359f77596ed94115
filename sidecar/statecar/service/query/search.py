"""Dapr's query: filter, sort and page."""

import re
from dataclasses import dataclass
from typing import Any

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.service.query import unsorted
from statecar.service.query.filters import parse_filter
from statecar.service.query.matches import MOST_CANDIDATES, Matches, answer
from statecar.service.query.order import Order
from statecar.service.query.rows import Rows
from statecar.state.limits import MAX_ITEMS
from statecar.state.reads import Record
from statecar.stores.documents import members, parse, parsed_size
from statecar.stores.query import Selection


@dataclass
class Page:
    rows: list[tuple[str, Record]]
    token: str | None
    keys_read: int


async def search(service: StateService, name: str, text: bytes, scope: Scope) -> Page:
    async def work(scan: BudgetedScan) -> Page:
        await scan.reserve(parsed_size(text, "query"))
        page = await _search(scan, text)
        await scan.wait_to_reply(sum(len(key) + len(record.value) for key, record in page.rows))
        return page

    return await answer(service, name, scope, work)


async def _search(scan: BudgetedScan, text: bytes) -> Page:
    written_filter, sort, paging = members(parse(text, "query"), "the query", "filter", "sort", "page")
    tree, order = parse_filter(written_filter), Order(sort or [])
    written_limit, token = members(paging, "page", "limit", "token")
    limit, store = _limit(written_limit), await scan.store()
    bookmark = unsorted.Bookmark.of(str(token), scan, store) if token and not order.keys else None
    is_after, after = await order.after_token(token, scan) if token and not bookmark else (None, None)

    wanted = Selection(
        root="",
        prefix=scan.scope.prefix,
        filter=tree,
        sort=order.keys,
        after=after,
        limit=min(limit + 1, MOST_CANDIDATES) if limit else MOST_CANDIDATES,
    )
    matches, rows = Matches(scan, store, wanted), Rows(scan, order, limit, is_after)
    if not bookmark and not await matches.from_database(rows.take, rows.take_ordered, rows.is_settled):
        if order.keys or not limit:
            await matches.from_scan(rows.take)
        elif not await unsorted.in_key_order(scan, store, matches, rows, after.key if after else None):
            if token:  # the pages so far were in key order, so the rest must be
                await matches.from_scan(rows.take)
            else:
                bookmark = unsorted.Bookmark()
    following = (
        await unsorted.in_store_order(scan, store, matches, rows, bookmark) if bookmark else rows.token()
    )
    return Page(rows.found(), following, matches.keys_read)


def _limit(written: Any) -> int:
    match = re.fullmatch(r"([0-9]{1,5})(\.0+)?", "0" if written is None else str(written))
    if not match or int(match[1]) > MAX_ITEMS:
        raise BadRequest(f"page.limit must be a whole number, at most {MAX_ITEMS}")
    return int(match[1])
