"""The part of the conformance suite for pushdown, indexes and key ranges: none may change an answer."""

import decimal
import json
import random
from collections.abc import Mapping
from functools import partial
from typing import Any

import pytest

from statecar.errors import NotSupported
from statecar.service.keyspace.listing import list_keys
from statecar.service.keyspace.scan import KeyOrder
from statecar.service.query.aggregate import aggregate
from statecar.service.query.search import Page, search
from statecar.state import indexer, lease
from statecar.state.index_record import Phase
from statecar.stores.base import Driver, Record
from statecar.stores.documents import encode
from statecar.testing import awkward, query_model
from statecar.testing.harness import STORE, Client, Harness, eventually, open_client
from statecar.testing.keyspace import scope_of
from statecar.testing.suite import Suite, require

NEWEST_OF_ONE_CUSTOMER = {
    "filter": {"EQ": {"customer": "c1"}},
    "sort": [{"key": "placedAt", "order": "DESC"}],
    "page": {"limit": 5},
}


async def query(client: Client, body: Mapping[str, Any], prefix: str = "") -> Page:
    return await search(client.service, STORE, encode(body), scope_of(client, prefix))


async def until_indexes_settle(*clients: Client) -> None:
    """Until each of these sidecars sees only complete indexes, among them all that it declares."""

    async def settled() -> bool:
        for client in clients:
            await client.store.lease.read_now()
        statuses = [status for client in clients for status in client.store.indexes.statuses()]
        return all(status.phase is Phase.READY for status in statuses)

    await eventually(settled)


async def save_orders(client: Client, numbers: range) -> None:
    orders = {f"o{n:04}": {"customer": f"c{n % 3}", "placedAt": n, "total": n + 0.5} for n in numbers}
    await client.service.write(STORE, [client.change(key, encode(order)) for key, order in orders.items()])


class Model:
    """Writes random values, and checks a store's answers against what it wrote."""

    def __init__(self, seed: int) -> None:
        self.documents: dict[str, Any] = {}
        self._rng = random.Random(seed)

    async def write(
        self, client: Client, count: int, *, deletes: float = 0.0, ttl: int | None = None
    ) -> list[str]:
        rng, changes = self._rng, []
        for key in dict.fromkeys(awkward.random_key(rng) for _ in range(count)):
            value, is_json = awkward.random_value(rng)
            is_deleted = rng.random() < deletes
            changes.append(client.change(key, None if is_deleted else value, is_json=is_json, ttl=ttl))
            self.documents[key] = awkward.parsed(value)
            if is_deleted or ttl:
                del self.documents[key]
        atomic = 3 if client.store.plan.capabilities.transactions else 0
        if changes[:atomic]:
            await client.transact(*changes[:atomic])
        await client.service.write(STORE, changes[atomic:])
        return [change.key for change in changes]

    async def churn(self, client: Client) -> None:
        """Overwrites, deletes, and values that expire."""
        await self.write(client, 40, deletes=0.3)
        if client.store.plan.capabilities.ttl:
            expiring = await self.write(client, 8, ttl=1)

            async def expired() -> bool:
                return not any([await client.get(key) for key in expiring])

            await eventually(expired)

    async def check_queries(self, client: Client, count: int) -> None:
        rng = self._rng
        for _ in range(count):
            (condition, sort), prefix = awkward.random_query(rng), rng.choice(["", "", "", "a", "a%"])
            documents = {key: value for key, value in self.documents.items() if key.startswith(prefix)}
            expected = query_model.expected_keys(documents, condition, sort)
            case = f"{encode([condition, sort, prefix]).decode()}".replace("x" * 3000, "x...")
            keys, paging = [], dict[str, Any](limit=rng.choice([0, 2, len(expected) // 3 + 1]))
            for _ in range(5):
                page = await query(client, {"filter": condition, "sort": sort, "page": paging}, prefix)
                keys += [key for key, _ in page.rows]
                assert keys == expected[: len(keys)], case
                assert all(awkward.parsed(record.value) == documents[key] for key, record in page.rows), case
                assert bool(page.token) == (len(keys) < len(expected)), case
                if not page.token:
                    break
                assert len(page.rows) == paging["limit"], case
                paging["token"] = page.token
            if rng.random() < 0.4:
                await self._check_totals(client, condition, prefix, expected, case)

    async def check_ranges(self, client: Client, count: int) -> None:
        rng = self._rng
        for _ in range(count):
            start, end = sorted(awkward.random_key(rng) + rng.choice(["", "", "\0"]) for _ in range(2))
            order = KeyOrder(rng.choice([start, ""]), rng.choice([end, None]), rng.random() < 0.5)
            scope, values = scope_of(client, rng.choice(["", "", "a", "\uffff"])), rng.random() < 0.5
            expected = [key for key in sorted(self.documents, reverse=order.reverse) if key >= order.start]
            expected = [key for key in expected if scope.holds(key) and (not order.end or key < order.end)]
            keys, token, limit = [], None, rng.choice([9, 1000])
            while True:
                page = await list_keys(client.service, STORE, scope, limit, token, order=order, values=values)
                keys += page.keys
                found = [awkward.parsed(each.value) for each in page.values if isinstance(each, Record)]
                assert found == [self.documents.get(key) for key in page.keys if values]
                if not (token := page.token):
                    break
            assert keys == expected, (order, scope.prefix)

    async def _check_totals(
        self, client: Client, condition: Any, prefix: str, keys: list[str], case: str
    ) -> None:
        path = self._rng.choice(["n", "v", "list.0"])
        body = encode({"filter": condition, "path": path})
        totals = await aggregate(client.service, STORE, body, scope_of(client, prefix))
        found = (query_model.at(self.documents[key], path) for key in keys)
        numbers = [each for each in found if type(each) in (int, decimal.Decimal)]
        with decimal.localcontext(prec=1000):
            expected = (
                len(keys),
                len(numbers),
                sum(numbers),
                min(numbers, default=None),
                max(numbers, default=None),
            )
        assert tuple(totals[name] for name in ("count", "numbers", "sum", "min", "max")) == expected, (
            case,
            path,
        )


class QueryConformance(Suite):
    @pytest.fixture
    def short_lease(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
        monkeypatch.setattr(indexer, "DOUBT_SECONDS", 0.1)

    async def test_pushdown_changes_no_answer(self, harness: Harness, app_id: str, client: Client) -> None:
        if type(client.driver).select is Driver.select:
            pytest.skip("the driver pushes nothing down")
        model = Model(1)
        await model.write(client, 90)
        await _add_keys_that_no_query_may_show(harness, app_id, client)
        await model.check_queries(client, 25)
        await model.churn(client)
        await model.check_queries(client, 25)

    @pytest.mark.usefixtures("short_lease")
    async def test_indexes_change_no_answer(self, harness: Harness, app_id: str, client: Client) -> None:
        """`client` declares no index, and writes before, while and after they are built."""
        require(client, "indexes")
        model = Model(2)
        await model.write(client, 70)
        await _add_keys_that_no_query_may_show(harness, app_id, client)
        other_app = partial(open_client, harness, app_id + "i", keyPrefix=app_id)
        async with other_app(indexes=awkward.INDEXES) as indexed:
            await model.write(client, 30, deletes=0.2)
            await until_indexes_settle(indexed, client)
            await model.check_queries(indexed, 30)
            await model.churn(client)
            await model.check_queries(indexed, 30)
            await model.check_ranges(indexed, 6)
            assert {status.phase for status in indexed.store.indexes.statuses()} == {Phase.READY}

        async def dropped() -> bool:
            await client.store.lease.read_now()
            return not client.store.indexes.statuses()

        async with other_app():
            await eventually(dropped)
        await model.check_queries(client, 5)

    @pytest.mark.usefixtures("short_lease")
    async def test_an_indexed_page_reads_few_keys(
        self, harness: Harness, app_id: str, client: Client
    ) -> None:
        require(client, "indexes")
        await save_orders(client, range(120))
        metadata = {"keyPrefix": app_id, "indexes": "customer,placedAt", "maxScanKeys": "20"}
        async with open_client(harness, app_id + "i", **metadata) as indexed:
            await until_indexes_settle(indexed)
            first = await query(indexed, NEWEST_OF_ONE_CUSTOMER)
            second = await query(
                indexed, {**NEWEST_OF_ONE_CUSTOMER, "page": {"limit": 5, "token": first.token}}
            )
        newest = [f"o{number:04}" for number in range(118, 88, -3)]
        assert [key for page in (first, second) for key, _ in page.rows] == newest
        assert max(first.keys_read, second.keys_read) <= 12

    @pytest.mark.usefixtures("short_lease")
    async def test_values_left_compressed_are_still_found(
        self, harness: Harness, app_id: str, client: Client
    ) -> None:
        if type(client.driver).select is Driver.select or not harness.shared:
            pytest.skip("the driver pushes nothing down")
        await save_orders(client, range(9))
        order = json.dumps({"customer": "c1", "placedAt": 5, "note": "compress me " * 50}).encode()
        async with open_client(harness, app_id, compression="zstd") as compressing:
            await compressing.save("packed", order)
            assert len((await query(compressing, NEWEST_OF_ONE_CUSTOMER)).rows) == 4
        indexes = "customer,placedAt" if client.store.plan.capabilities.indexes else ""
        async with open_client(harness, app_id + "i", keyPrefix=app_id, indexes=indexes) as reader:
            await until_indexes_settle(reader)
            page = await query(reader, NEWEST_OF_ONE_CUSTOMER)
            assert [key for key, _ in page.rows] == ["o0007", "packed", "o0004", "o0001"]
            assert page.rows[1][1].value == order
            body = b'{"filter": {"EQ": {"customer": "c1"}}, "path": "placedAt"}'
            assert (await aggregate(reader.service, STORE, body, scope_of(reader)))["sum"] == 17

    async def test_key_ranges(self, harness: Harness, app_id: str, client: Client) -> None:
        if not client.store.plan.capabilities.key_ranges:
            with pytest.raises(NotSupported, match="need key order"):
                await list_keys(client.service, STORE, scope_of(client), order=KeyOrder(reverse=True))
            return
        model = Model(3)
        await model.write(client, 40)
        await _add_keys_that_no_query_may_show(harness, app_id, client)
        await model.write(client, 20, deletes=0.5)
        await model.check_ranges(client, 12)


async def _add_keys_that_no_query_may_show(harness: Harness, app_id: str, client: Client) -> None:
    value = b'{"group":"a","n":1,"v":1}'
    async with open_client(harness, app_id + "x") as neighbour:
        await neighbour.save("a1", value)
    if client.store.plan.capabilities.transactions:
        async with open_client(harness, app_id, actorStateStore="true") as host:
            await host.service.transact_actor_state("a", "1", [host.change("k", value)])
