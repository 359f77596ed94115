"""What the conformance suite cannot see: MongoDB's own counters, collations, and other writers."""

import datetime
import json
import uuid

import bson
import pytest

from statecar.service.query.aggregate import aggregate
from statecar.state import indexer, lease
from statecar.stores.drivers.mongodb import selecting
from statecar.testing.harness import STORE, eventually, open_client
from statecar.testing.keyspace import scope_of
from statecar.testing.queries import NEWEST_OF_ONE_CUSTOMER, Model, query, until_indexes_settle
from tests.stores.servers.mongodb import MongoServer
from tests.stores.test_mongodb import harness_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MongoServer(tmp_path_factory.mktemp("mongodb"), replica_set=False) as server:
        yield server


@pytest.fixture
def direct(server, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(indexer, "DOUBT_SECONDS", 0.1)
    with server.client() as client:
        yield client[uuid.uuid4().hex].state


@pytest.fixture
def shop(server, direct):
    harness = harness_for(server, databaseName=direct.database.name, collectionName=direct.name)
    return lambda **metadata: open_client(harness, "shop", **metadata)


def insert(direct, values):
    direct.insert_many({"_id": f"shop||{key}", "value": value, "_etag": "e"} for key, value in values.items())


def orders(count):
    return {
        f"o{n:04}": {"customer": f"c{n % 100}", "placedAt": float(n), "total": n + 0.25} for n in range(count)
    }


def keys(page):
    return [key for key, _ in page.rows]


async def test_the_database_does_the_work_with_nothing_declared(shop, direct):
    insert(direct, orders(1500))
    insert(direct, {f"s{n}": '"a string"' for n in range(50)})
    insert(direct, {f"t{n}": '{"customer":"other","total":1.10}' for n in range(50)})
    async with shop(maxScanKeys="20") as client:
        page = await query(client, NEWEST_OF_ONE_CUSTOMER)
        assert (keys(page), page.keys_read) == ([f"o{n}01" for n in range(14, 9, -1)], 6)
        totals = await aggregate(client.service, STORE, b'{"path": "total"}', scope_of(client, "o"))
    assert [str(totals[name]) for name in ("count", "sum", "min", "max")] == [
        "1500",
        "1124625.00",
        "0.25",
        "1499.25",
    ]
    assert totals["metadata"] == {"keysRead": "0"}


async def page_and_cost(client, direct, body):
    """The cost is the index entries and documents that MongoDB's profiler counts for the pipelines."""
    direct.database.command("profile", 0)
    direct.database.system.profile.drop()
    direct.database.command("profile", 2)
    page = await query(client, body)
    ran = direct.database.system.profile.find({"command.aggregate": direct.name})
    return page, sum(each.get("docsExamined", 0) + each.get("keysExamined", 0) for each in ran)


async def test_an_index_reads_one_customer_and_is_rebuilt_if_dropped(shop, direct):
    async def uses_index():
        page, cost = await page_and_cost(client, direct, NEWEST_OF_ONE_CUSTOMER)
        assert keys(page)[0] == "o1401"
        return 15 <= cost <= 70

    insert(direct, orders(1500))
    async with shop(indexes="customer,placedAt") as client:
        await until_indexes_settle(client)
        assert await uses_index()
        direct.drop_indexes()
        assert not await uses_index()
        await eventually(uses_index)


@pytest.mark.parametrize("order", ["ASC", "DESC"])
async def test_an_index_reads_about_a_page_of_many_matches(shop, direct, monkeypatch, order):
    monkeypatch.setattr(selecting, "_FEW_KEYS", 10)
    insert(direct, {f"o{n:04}": {"customer": f"c{n % 2}", "placedAt": n} for n in range(1500)})
    body = {**NEWEST_OF_ONE_CUSTOMER, "sort": [{"key": "placedAt", "order": order}], "page": {"limit": 5}}
    expected = sorted((f"o{n:04}" for n in range(1, 1500, 2)), reverse=order == "DESC")
    async with shop(indexes="customer,placedAt") as client:
        await until_indexes_settle(client)
        for start in (0, 5, 10):
            page, cost = await page_and_cost(client, direct, body)
            assert keys(page) == expected[start : start + 5]
            assert 5 <= cost <= 100
            body["page"]["token"] = page.token


@pytest.mark.parametrize("indexes", ["", "n; a.n"])
async def test_what_lies_inside_an_array_sorts_as_missing(shop, direct, monkeypatch, indexes):
    monkeypatch.setattr(selecting, "_FEW_KEYS", 1)
    insert(direct, {f"o{n}": {"n": n, "a": {"n": n}} for n in range(9)})
    insert(direct, {"x": [1], "y": [{"n": 99}], "z": {"a": [{"n": 99}]}})
    async with shop(indexes=indexes) as client:
        await until_indexes_settle(client)
        for path in ("n", "a.n"):
            first = await query(client, {"sort": [{"key": path}], "page": {"limit": 4}})
            assert keys(first) == ["x", "y", "z", "o0"]


async def test_an_index_refuses_no_writer(shop, direct):
    awkward = {"customer": ["c1", {}], "placedAt": [1, 2], "list": [{"0": 1}], "$a": 1}
    insert(direct, {"before": awkward})
    async with shop(indexes="customer,placedAt; customer; list.0; $a") as client:
        await until_indexes_settle(client)
        assert len(direct.index_information()) == 11
        insert(direct, {"after": awkward})
        del awkward["$a"]
        await client.save("own", json.dumps(awkward).encode())
        assert keys(await query(client, NEWEST_OF_ONE_CUSTOMER)) == []


async def test_what_other_writers_stored_is_judged_as_it_reads(shop, direct, monkeypatch):
    monkeypatch.setattr(selecting, "_FEW_KEYS", 1)
    monkeypatch.setattr(selecting, "_MOST_ROWS", 1)
    day = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    values = {"date": day, "nan": float("nan"), "double": 2.0**62, "long": bson.Int64(2**62 + 1), "text": "3"}
    insert(direct, {key: {"v": value} for key, value in values.items()})
    direct.insert_one({"_id": "shop||expired", "value": {"v": "3"}, "_ttl": day})
    direct.insert_one({"_id": 7, "value": {"v": "3"}})
    async with shop(indexes="v") as client:
        await until_indexes_settle(client)
        assert keys(await query(client, {"sort": [{"key": "v"}]})) == [
            "nan",
            "long",
            "double",
            "date",
            "text",
        ]
        for condition, expected in [
            ({"EQ": {"v": 4611686018427388000}}, ["double"]),
            ({"EQ": {"v": 2**62}}, []),
            ({"GT": {"v": 2**62 + 1}}, ["double"]),
            ({"EQ": {"v": None}}, ["nan"]),
            ({"GT": {"v": "2020"}}, ["date", "text"]),
            ({"EQ": {"v": "$value.v"}}, []),
        ]:
            assert keys(await query(client, {"filter": condition})) == expected, condition


async def test_neither_a_collation_nor_small_pages_change_an_answer(shop, direct, monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_ROWS", 7)
    monkeypatch.setattr(selecting, "_FEW_KEYS", 2)
    direct.database.create_collection(direct.name, collation={"locale": "en", "numericOrdering": True})
    model = Model(4)
    async with shop(indexes="group,n; v; deep.n") as client:
        monkeypatch.setattr(client, "transact", lambda *changes: client.service.write(STORE, changes))
        await model.write(client, 70)
        await until_indexes_settle(client)
        await model.check_queries(client, 60)
        await model.check_ranges(client, 6)
