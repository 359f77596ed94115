"""Reads an index: the candidates of a query, or a range of keys."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

import msgspec

from statecar.errors import StateError, Unavailable
from statecar.stores.base import Candidates, KeyPage, Read, Record
from statecar.stores.drivers.redis.indexes import layout
from statecar.stores.drivers.redis.indexes.columns import BEYOND, KEY_MARK, is_exact, row
from statecar.stores.drivers.redis.indexes.follower import Follower
from statecar.stores.drivers.redis.indexes.planning import Order, Plan
from statecar.stores.drivers.redis.indexes.upkeep import Span
from statecar.stores.query import Index, KeyRange, Selection

_MOST_MEMBERS = 1000
_SPANS_PER_CALL = 100

GetMany = Callable[[Sequence[str], Read], Awaitable[Sequence[Record | StateError | None]]]


class _Rest(msgspec.Struct, array_like=True):
    spans: list[Span]
    members: list[bytes] = []
    """Taken from the spans, but their values did not fit in the page."""


async def select(
    follower: Follower, plan: Plan, selection: Selection, cursor: str | None, get_many: GetMany
) -> Candidates:
    if cursor is None:
        await _prepare(follower, plan.index)
    rest = _Rest(plan.spans) if cursor is None else msgspec.json.decode(cursor, type=_Rest)
    members = rest.members or await _take(follower, plan.index, rest.spans, selection.limit)
    keys = {member: layout.key_of(selection.root, member) for member in members}
    wanted = [member for member in members if keys[member].startswith(selection.prefix)]
    read = Read(selection.strong, max_bytes=selection.max_bytes)
    results = await get_many([keys[member] for member in wanted], read)
    rest.members = wanted[len(results) :]

    page = Candidates(cursor=msgspec.json.encode(rest).decode() if rest.spans or rest.members else None)
    followers = layout.followers(plan.index)
    last_group = b""
    for member, found in zip(wanted, results, strict=False):
        if found is None:
            continue
        is_ordered = False
        if plan.order and isinstance(found, Record):
            columns = row(found.value, followers)
            # The value may have changed since its member was read.
            is_ordered = all(map(is_exact, columns)) and b"".join(columns) == _columns(member)
            if plan.order is Order.FIRST_COLUMN and is_ordered:
                # Any one row marks the place of a group that is all here.
                group = b"".join(columns[: plan.fixed + 1])
                is_ordered = group != last_group and not wanted[len(results) - 1].startswith(group)
                last_group = group
        (page.ordered if is_ordered else page.loose).append((keys[member], found))
    return page


async def names_in(follower: Follower, keys: KeyRange, limit: int) -> KeyPage:
    index = Index(keys.root, ())
    await _prepare(follower, index)
    beyond = KEY_MARK + BEYOND if keys.end is None else _bound(keys.root, keys.end)
    spans = [Span(_bound(keys.root, keys.start), beyond, keys.reverse)]
    (members,) = await _members(follower, index, spans, limit := min(limit, _MOST_MEMBERS))
    names = [layout.key_of(keys.root, member) for member in members[:limit]]
    return KeyPage(names, names[-1] if len(members) > limit else None)


def _bound(root: str, text: str) -> bytes:
    if text.startswith(root):
        return layout.field(root, text)
    return KEY_MARK if text < root else KEY_MARK + BEYOND


async def _prepare(follower: Follower, index: Index) -> None:
    await follower.vouch_for(index)
    await follower.catch_up()


async def _members(follower: Follower, index: Index, spans: Sequence[Span], count: int) -> list[list[bytes]]:
    state, found = await follower.upkeep.members(index, spans, count)
    if not follower.covers(index, state):
        await follower.vouch_for(index)
        raise Unavailable("the index had to be checked while it was being read")
    return found


async def _take(follower: Follower, index: Index, spans: list[Span], limit: int) -> list[bytes]:
    """Removes the first members from the spans. Ties go forwards, even in a span that goes backwards."""
    members: list[bytes] = []
    while spans and (count := min(limit, _MOST_MEMBERS) - len(members)) > 0:
        for found in await _members(follower, index, spans[:_SPANS_PER_CALL], count):
            span = spans.pop(0)
            taken, left = (_backwards if span.reverse else _forwards)(span, found, count)
            members += taken
            count -= len(taken)
            spans[:0] = left
    return members


def _forwards(span: Span, found: list[bytes], count: int) -> tuple[list[bytes], list[Span]]:
    return found[:count], [Span(following, span.beyond) for following in found[count:]]


def _backwards(span: Span, found: list[bytes], count: int) -> tuple[list[bytes], list[Span]]:
    groups, left = [sorted(tied) for _, tied in groupby(found, _columns)], []
    if len(found) > count:  # the last group may lack its first members
        ties = _columns(groups.pop()[0])
        left = [Span(ties, ties + BEYOND), Span(span.low, ties, True)]
    return [member for group in groups for member in group], left


def _columns(member: bytes) -> bytes:
    return member.rpartition(KEY_MARK)[0]
