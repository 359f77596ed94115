"""Count, sum, average, minimum and maximum. Sums are exact, so they do not depend on a store's order."""

import decimal
from decimal import Decimal
from typing import Any

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.keyspace.scope import Scope
from statecar.service.operations import StateService
from statecar.service.query.filters import parse_filter
from statecar.service.query.matches import MOST_CANDIDATES, Matches, Take, answer
from statecar.state.limits import MAX_ITEMS, check_reply_size
from statecar.state.numbers import exact_sum
from statecar.state.reads import KeyPage, Record
from statecar.stores.documents import (
    MISSING,
    Rank,
    encode,
    follower,
    is_number,
    members,
    parse,
    parsed_size,
    rank,
    ranked_size,
)
from statecar.stores.query import Selection, Totals

_AVERAGE = decimal.Context(prec=34)
_BYTES_PER_GROUP = 600


class _Totals:
    def __init__(self) -> None:
        self._count = self._numbers = 0
        self._sum: Decimal | int = 0
        self._least: Any = None
        self._most: Any = None

    def start_from(self, totals: Totals) -> None:
        self._count, self._numbers, self._sum = totals.count, totals.numbers, exact_sum(0, totals.sum)
        self._least, self._most = totals.least, totals.most

    def add(self, value: Any) -> None:
        self._count += 1
        if is_number(value):
            self._numbers += 1
            self._sum = exact_sum(self._sum, value)
            self._least = value if self._least is None else min(self._least, value)
            self._most = value if self._most is None else max(self._most, value)

    def result(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "numbers": self._numbers,
            "sum": self._sum,
            "avg": _AVERAGE.divide(self._sum, self._numbers) if self._numbers else None,
            "min": self._least,
            "max": self._most,
        }


async def aggregate(service: StateService, name: str, text: bytes, scope: Scope) -> dict[str, Any]:
    async def work(scan: BudgetedScan) -> dict[str, Any]:
        await scan.reserve(parsed_size(text, "body"))
        written_filter, path, group_by = members(parse(text, "body"), "the body", "filter", "path", "groupBy")
        tree, path = parse_filter(written_filter), "" if path is None else path
        wanted = Selection(root="", prefix=scope.prefix, filter=tree, limit=MOST_CANDIDATES)
        matches = Matches(scan, await scan.store(), wanted)
        result = await (_total(matches, path) if group_by is None else _group(scan, matches, path, group_by))
        return {**result, "metadata": {"keysRead": str(matches.keys_read)}}

    return await answer(service, name, scope, work)


async def _total(matches: Matches, path: Any) -> dict[str, Any]:
    totals, follow = _Totals(), follower(path, "path")

    def add(_key: str, _record: Record, document: Any) -> bool:
        totals.add(follow(document))
        return True

    if pushed_down := await matches.totals(path):
        totals.start_from(pushed_down)
        await matches.from_keys(KeyPage(list(pushed_down.loose), None), add)
    else:
        await _each_match(matches, add)
    return totals.result()


async def _group(scan: BudgetedScan, matches: Matches, path: Any, group_by: Any) -> dict[str, Any]:
    follow, group_of = follower(path, "path"), follower(group_by, "groupBy")
    groups: dict[Rank, tuple[Any, _Totals]] = {}
    size = 0

    def take(_key: str, _record: Record, document: Any) -> bool:
        nonlocal size
        group = None if (found := group_of(document)) is MISSING else found
        if (ranked := rank(group)) not in groups:
            if len(groups) == MAX_ITEMS:
                raise BadRequest(f"the groups are over the limit of {MAX_ITEMS} items")
            check_reply_size(size + (added := ranked_size(group) or len(encode(group))))
            if not scan.try_to_keep(added + _BYTES_PER_GROUP):
                return False
            size += added
            groups[ranked] = group, _Totals()
        groups[ranked][1].add(follow(document))
        return True

    await _each_match(matches, take)
    await scan.wait_to_reply(size + _BYTES_PER_GROUP * len(groups))
    return {"groups": [{"group": groups[at][0], **groups[at][1].result()} for at in sorted(groups)]}


async def _each_match(matches: Matches, take: Take) -> None:
    if not await matches.from_database(take, take):
        await matches.from_scan(take)
