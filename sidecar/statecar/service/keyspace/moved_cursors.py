"""Lets a listing that began before a move go on after it.

A driver's cursor means something only in the place that gave it. That place still has the keys as they
were at the cutover, so the listing ends there, less the keys that have been deleted since.
"""

from collections.abc import Awaitable, Callable

from statecar.components.moves import Moves
from statecar.errors import BadRequest
from statecar.state.batches import BatchSize
from statecar.state.keys import Space
from statecar.state.reads import KeyPage, ReadOptions
from statecar.state.store import Store

_MARK = "||@"
"""No driver's cursor starts with it."""
_AS_STORED = ReadOptions(latest=True, as_stored=True)

ListPage = Callable[[Store, str | None], Awaitable[KeyPage]]


async def scan(store: Store, moves: Moves, space: Space, cursor: str | None, list_page: ListPage) -> KeyPage:
    arrival = store.gate.arrival
    here = given_by = arrival.id if arrival else ""
    if cursor is not None:
        given_by, _, cursor = (
            cursor[len(_MARK) :].partition("|") if cursor.startswith(_MARK) else ("", "", cursor)
        )
    if given_by == here:
        page = await list_page(store, cursor)
    else:
        async with moves.former_store() as former:
            if not (former and arrival and given_by == arrival.after):
                raise BadRequest("the data has moved since this token was given: start again without one")
            page = await former.run(lambda former: list_page(former, cursor))
        page = KeyPage(await _still_present(store, space, page), page.cursor, page.partitions)
    if given_by and page.cursor is not None:
        page.cursor = f"{_MARK}{given_by}|{page.cursor}"
    return page


async def _still_present(store: Store, space: Space, page: KeyPage) -> list[str]:
    present, keys, batch = list[str](), page.keys, BatchSize()
    while keys:
        found = await store.get_some(keys, _AS_STORED, batch, space, page.partitions)
        present += [key for key, each in zip(keys, found, strict=False) if each]
        keys = keys[len(found) :]
    return present
