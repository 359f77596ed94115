"""A query with no sort reads about a page of values, whether or not the store has an order."""

import dataclasses

import pytest

from statecar.service.query import unsorted
from statecar.stores import catalog
from statecar.stores.drivers import memory
from statecar.testing.harness import Harness, open_client
from statecar.testing.queries import query, save_orders

MEMORY = Harness(type="state.in-memory")
ORDERS = 1500


@pytest.fixture
def no_order(monkeypatch):
    (spec,) = memory.SPECS
    spec = dataclasses.replace(spec, capabilities=dataclasses.replace(spec.capabilities, key_ranges=False))
    monkeypatch.setattr(catalog, "find", lambda *_: spec)


async def pages(client, limit, condition=None):
    token = None
    while True:
        yield (page := await query(client, {"filter": condition, "page": {"limit": limit, "token": token}}))
        if not (token := page.token):
            return


@pytest.mark.parametrize("is_ordered", [True, False])
@pytest.mark.parametrize(("condition", "step"), [(None, 1), ({"EQ": {"customer": "c0"}}, 3)])
async def test_paging_through_everything_is_linear(request, is_ordered, condition, step):
    if not is_ordered:
        request.getfixturevalue("no_order")
    async with open_client(MEMORY, "app", maxScanKeys="600") as client:
        await save_orders(client, range(ORDERS))
        found = [page async for page in pages(client, 100, condition)]
    assert [key for page in found for key, _ in page.rows] == [f"o{n:04}" for n in range(0, ORDERS, step)]
    assert {len(page.rows) for page in found} == {100}
    assert sum(page.keys_read for page in found) < 2 * ORDERS
    assert max(len(page.token or "") for page in found) < 2000


@pytest.mark.usefixtures("no_order")
async def test_keys_that_stay_are_each_given_once_while_others_come_and_go():
    async with open_client(MEMORY, "app") as client:
        await save_orders(client, range(ORDERS))
        given = []
        async for page in pages(client, 70):
            keys = [key for key, _ in page.rows]
            given += keys
            for key in keys[::2]:
                await client.delete(key)
            await client.save(keys[0] + "-new", b"1")
    assert [key for key in given if not key.endswith("-new")] == [f"o{n:04}" for n in range(ORDERS)]


@pytest.mark.usefixtures("no_order")
async def test_pages_that_began_in_key_order_stay_in_it_as_the_store_grows():
    async with open_client(MEMORY, "app") as client:
        await save_orders(client, range(unsorted.FEW_KEYS))
        given = []
        async for page in pages(client, 400):
            given += [key for key, _ in page.rows]
            await save_orders(client, range(unsorted.FEW_KEYS, ORDERS))
    assert given == [f"o{n:04}" for n in range(ORDERS)]
