"""What the three SQL drivers owe a query beyond the conformance suite: that the database does the work."""

import asyncio
import contextlib
import json
import random
from decimal import Decimal

import pytest

from statecar.state.reads import ReadOptions
from statecar.stores._shared import sql_select
from statecar.stores.base import Write
from statecar.stores.documents import document, follower, rank
from statecar.stores.query import (
    AllOf,
    Among,
    AnyOf,
    Compare,
    Index,
    IndexOutOfStep,
    Position,
    Selection,
    SortKey,
)
from statecar.testing.harness import open_client
from statecar.testing.queries import NEWEST_OF_ONE_CUSTOMER, query
from statecar.testing.suite import Suite
from tests.support.daprd import Daprd, needs_daprd
from tests.support.sidecar import component

ORDERS = 3000
ORDINARY = [
    *(None, False, True, -(2**63), -10, -2.5, -2, -0.25, 0, 0.05, 0.5, 1, 1.5, 10, 2**53, 2**53 + 1),
    *("", " ", '"', "'; DROP TABLE state; --", "A", "\\", "a", "a\n", "a ", "b", "é", "\uffff", "😀"),
]
_NOISE = random.Random(0).randbytes(6000).hex()  # which cannot be compressed to fit an index
HOSTILE = [
    *(b"", b"{", b"\xff\xfe", b"\x00", b'{"v":"\xff"}', b'{"v":"\\ud800"}', b'{"v":"a\\u0000b"}'),
    *(b'{"v":1e999999}', b'{"v":1e-99999}', b'{"v":-0.0}', b'{"v":1E2}', b'{"v":1,"v":3}', b'{"\\u0076":4}'),
    *(b'{"v":5,"w":1e99999999999999999999}', b'{"v":6,"w":%s}' % (b"9" * 5000), b'{"v":%s}' % (b"9" * 350)),
    *(b'{"v":7,"w":%s%s}' % (b"[" * depth, b"]" * depth) for depth in (20, 127, 128, 30000)),
    *(b'{"v":"%s%d"}' % (_NOISE.encode(), end) for end in (2, 1)),
    *(b'{"v":[%d]}' % each for each in (2, 1)),
    *(b'{"v":0.%s%d}' % (b"0" * 500, end) for end in (2, 1)),
    b'{"w":"%s","v":8}' % (b"x" * 1_100_000),
]


async def build(driver, index):
    cursor, keys = None, 0
    while True:
        step = await driver.build_index(index, cursor)
        keys += step.keys
        if (cursor := step.cursor) is None:
            return keys


async def drop(driver, index):
    while (await driver.drop_index(index, None)).cursor is not None:
        pass


def selection(client, *parts, **options):
    root = client.store.plan.prefix
    return Selection(root=root, prefix=root, filter=AllOf(parts), **options)


def index_of(client, *paths):
    return Index(client.store.plan.prefix, paths)


def newest_of_one_customer(client, *indexes, **options):
    newest = (SortKey("placedAt", descending=True),)
    return selection(client, Among("customer", ("c1",)), sort=newest, limit=21, indexes=indexes, **options)


async def save_all(client, values):
    """Several to a transaction, which is faster on every store."""
    root, items = client.store.plan.prefix, list(values.items())
    writes = [Write(root + key, json.dumps(value).encode(), is_json=True) for key, value in items]
    for start in range(0, len(writes), 500):
        await client.driver.transact(writes[start : start + 500])


def orders(count):
    return {f"o{n:05}": {"customer": f"c{n % 3}", "placedAt": n} for n in range(count)}


def names(rows):
    return [key.rpartition("||")[2] for key, _ in rows]


async def all_pages(driver, wanted):
    ordered, loose, cursor = [], [], None
    while True:
        page = await driver.select(wanted, cursor)
        ordered += page.ordered
        loose += page.loose
        if (cursor := page.cursor) is None:
            return ordered, loose


class SqlQueries(Suite):
    """Needs `rows_read(client, call)`, by the database's own count, and `break_index(client, index)`."""

    @pytest.fixture(params=["scanned", "indexed"])
    async def indexes(self, request, client):
        chosen = [index_of(client, "v")] if request.param == "indexed" else []
        for index in chosen:
            await build(client.driver, index)
        yield chosen
        for index in chosen:
            await drop(client.driver, index)

    async def test_the_database_orders_ordinary_values_itself(self, client, indexes):
        await save_all(client, {f"k{99 - at}": {"v": value} for at, value in enumerate(ORDINARY)})
        expected = [f"k{99 - at}" for at in range(len(ORDINARY))]
        for descending in (False, True):
            wanted = selection(client, sort=(SortKey("v", descending),), limit=7, indexes=indexes)
            ordered, loose = await all_pages(client.driver, wanted)
            assert (names(ordered), loose) == (expected[:: -1 if descending else 1], [])
        for key, value in zip(expected, ORDINARY, strict=True):
            equal = Among("v", (Decimal(str(value)) if type(value) is float else value,))
            ordered, loose = await all_pages(client.driver, selection(client, equal, indexes=indexes))
            assert (names(ordered), loose) == ([key], [])

    async def test_no_value_fails_a_save_or_is_misplaced(self, client, indexes, monkeypatch):
        monkeypatch.setattr(sql_select, "_MOST_ROWS", 4)
        monkeypatch.setattr(sql_select, "_SPARE_ROWS", 1)
        room = (client.store.plan.capabilities.max_key_bytes or 4000) - 100
        values = [*HOSTILE, *(b'{"v":%d}' % (n % 3) for n in range(12))]
        stored = {f"{_NOISE[:room]}{at:02}": value for at, value in enumerate(values)}
        for key, value in stored.items():
            await client.save(key, value, is_json=None)
        if indexes:  # a build meets them too
            await drop(client.driver, indexes[0])
            await build(client.driver, indexes[0])
        ranks = {key: rank(follower("v", "")(document(value))) for key, value in stored.items()}
        for descending in (False, True):
            wanted = selection(client, sort=(SortKey("v", descending),), limit=3, indexes=indexes)
            ordered, loose = map(names, await all_pages(client.driver, wanted))
            assert sorted(ordered + loose) == list(stored)
            assert ordered == sorted(sorted(ordered), key=ranks.get, reverse=descending)
            assert set(ordered) >= set(list(stored)[len(HOSTILE) :])

    async def test_totals_are_exact_and_read_no_value(self, client, indexes):
        numbers = [10**17 + n for n in range(120)] + [0.1, 0.2, -0.25, 19.99]
        await save_all(client, {f"k{at}": {"v": 1, "n": n} for at, n in enumerate([*numbers, "1", None])})
        await save_all(client, {"other": {"v": 2, "n": 5}})
        await client.save("odd", b'{"v":1,"n":1,"n":2}')
        totals = await client.driver.totals(selection(client, Among("v", (1,)), indexes=indexes), "n")
        is_loose = [key.rpartition("||")[2] for key in totals.loose] == ["odd"]
        assert is_loose or not totals.loose
        counted = [Decimal(str(n)) for n in numbers] + [2] * (not is_loose)
        assert (totals.count, totals.numbers) == (len(counted) + 2, len(counted))
        assert (totals.sum, totals.least, totals.most) == (sum(counted), min(counted), max(counted))

    async def test_large_values_come_a_few_at_a_time(self, client):
        await save_all(client, {f"k{n:02}": {"v": n, "text": "x" * 100_000} for n in range(30)})
        wanted = selection(client, sort=(SortKey("v"),), limit=30, max_bytes=300_000)
        assert 1 <= len((await client.driver.select(wanted, None)).ordered) <= 6
        assert names((await all_pages(client.driver, wanted))[0]) == [f"k{n:02}" for n in range(30)]

    async def test_a_filter_at_its_limits_is_run_or_left_to_the_sidecar(self, client):
        await save_all(client, {"k": {"v": 1}})
        deep = Compare("a.0.b.1.c", "<", 0)
        for depth in range(2, 9):
            deep = (AllOf if depth % 2 else AnyOf)((Among("v", (1,)), deep))
            sort = (*(SortKey(f"s{n}") for n in range(15)), SortKey("a.0.b.1.c"))
            wanted = selection(client, deep, sort=sort, after=Position((None,) * 16, ""))
            answers = await client.driver.select(wanted, None), await client.driver.totals(wanted, "v")
            assert [answer is None for answer in answers] == [depth > 4] * 2
        wide = [Compare(f"p{n % 70}", ">", n) for n in range(250)]
        if most := client.driver.dialect.most_conditions:
            assert await client.driver.select(selection(client, AnyOf(tuple(wide[: most + 1]))), None) is None
            wide = wide[: most - 1]
        page = await client.driver.select(selection(client, AnyOf((*wide, Among("v", (1,))))), None)
        assert names(page.ordered) == ["k"]

    async def test_an_indexed_page_reads_few_rows_however_deep(self, client, rows_read):
        await save_all(client, orders(ORDERS))
        await client.save("odd", b'{"customer":"c1","placedAt":1e999999}')
        both, one = index_of(client, "customer", "placedAt"), index_of(client, "customer")
        for index in (both, one):
            await build(client.driver, index)
        root = client.store.plan.prefix
        middle, c1 = Position((1501,), root + "o01501"), Among("customer", ("c1",))
        by_customer = {"sort": (SortKey("customer"),), "after": Position(("c1",), middle.key)}
        cases = {
            "o02998": newest_of_one_customer(client, one, both),
            "o01498": newest_of_one_customer(client, one, both, after=middle),
            "o01504": selection(
                client, c1, sort=(SortKey("placedAt"),), after=middle, limit=21, indexes=[both]
            ),
            "o02002": selection(client, c1, after=Position((), root + "o02000"), limit=21, indexes=[one]),
            "o01504 ": selection(client, **by_customer, limit=21, indexes=[one]),
        }
        for first, wanted in cases.items():
            page, count = await rows_read(client, lambda wanted=wanted: client.driver.select(wanted, None))
            assert (names(page.ordered)[0], len(page.ordered)) == (first.strip(), 21)
            assert set(names(page.loose)) <= {"odd"}
            assert 21 <= count < 300, (first, count)
        _, count = await rows_read(client, lambda: client.driver.select(newest_of_one_customer(client), None))
        assert count >= ORDERS
        for index in (both, one):
            await drop(client.driver, index)

    async def test_an_index_is_built_while_two_apps_write(self, harness, app_id, client):
        await save_all(client, orders(1500))
        index, expected = index_of(client, "customer", "placedAt"), []
        async with open_client(harness, app_id + "x") as neighbour:
            theirs = index_of(neighbour, "customer", "placedAt")
            await build(neighbour.driver, theirs)
            building = asyncio.create_task(build(client.driver, index))
            while len(expected) < 21 or not building.done():
                key, order = f"new{len(expected)}", {"customer": "c1", "placedAt": 2000 + len(expected)}
                await client.save(key, json.dumps(order).encode())
                await neighbour.save("theirs", b'{"customer":"c1","placedAt":99999}')
                expected.insert(0, key)
            await building
            page = await client.driver.select(newest_of_one_customer(client, index), None)
            assert (names(page.ordered), page.loose) == (expected[:21], [])
            await drop(client.driver, index)
            page = await neighbour.driver.select(newest_of_one_customer(neighbour, theirs), None)
            assert names(page.ordered) == ["theirs"]
            await drop(neighbour.driver, theirs)

    async def test_an_index_that_is_gone_is_noticed_and_built_again(self, client, break_index):
        index = index_of(client, "customer", "placedAt")
        await build(client.driver, index)
        break_index(client, index)
        await save_all(client, orders(3))
        with pytest.raises(IndexOutOfStep):
            await client.driver.select(newest_of_one_customer(client, index), None)
        await build(client.driver, index)
        page = await client.driver.select(newest_of_one_customer(client, index), None)
        assert names(page.ordered) == ["o00001"]
        await drop(client.driver, index)

    @pytest.mark.parametrize(
        "name", ["o'; DROP TABLE state; --", "$body$ %s %(key)s ? ]", "é😀", "+1", "007"]
    )
    async def test_a_path_is_only_data(self, client, name):
        index = index_of(client, f"in.{name}")
        await build(client.driver, index)
        await client.save("yes", json.dumps({"in": {name: 1}}, ensure_ascii=False).encode())
        await client.save("escaped", json.dumps({"in": {name: 1}}).encode())
        await save_all(client, {"no": {"in": [1, 1]}})
        for indexes in ([], [index]):
            wanted = selection(client, Among(f"in.{name}", (1,)), indexes=indexes)
            ordered, loose = await all_pages(client.driver, wanted)
            assert sorted(names(ordered + loose)) == ["escaped", "yes"]
        await drop(client.driver, index)

    @needs_daprd
    async def test_daprs_own_driver_keeps_the_index_and_no_value_fails_its_save(
        self, harness, app_id, client, tmp_path
    ):
        index = index_of(client, "customer", "placedAt")
        await build(client.driver, index)
        manifest = component("store", harness.type, version=harness.version, **harness.metadata)
        values = orders(9) | {"long": {"customer": _NOISE, "placedAt": 1e300}, "plain": "text"}
        with Daprd(tmp_path, manifest, app_id=app_id) as dapr:
            items = [{"key": key, "value": value} for key, value in values.items()]
            assert dapr.http.post("/v1.0/state/store", json=items).status_code == 204
            etag = dapr.http.get("/v1.0/state/store/o00000").headers["etag"]
            newer = [{"key": "o00000", "value": {"customer": "c1", "placedAt": 5}, "etag": etag}]
            for changes in (newer, [{"key": "o00001", "value": {"customer": "c2"}}]):
                assert dapr.http.post("/v1.0/state/store", json=changes).status_code == 204
            assert dapr.http.delete("/v1.0/state/store/o00007").status_code == 204
        page = await client.driver.select(newest_of_one_customer(client, index), None)
        assert names(page.ordered) == ["o00000", "o00004"]
        await drop(client.driver, index)

    async def test_slow_queries_leave_room_for_other_reads(self, client, monkeypatch):
        await save_all(client, orders(3))
        statements, reached, released = client.driver.statements, asyncio.Event(), asyncio.Event()

        @contextlib.asynccontextmanager
        async def stalled(*arguments):
            reached.set()
            await released.wait()
            async with statements(*arguments) as fetch:
                yield fetch

        await query(client, NEWEST_OF_ONE_CUSTOMER)
        monkeypatch.setattr(client.driver, "statements", stalled)
        queries = asyncio.gather(*(query(client, NEWEST_OF_ONE_CUSTOMER) for _ in range(20)))
        try:
            await reached.wait()
            assert all(await client.store.get_many(list(orders(3)) * 20, ReadOptions()))
        finally:
            released.set()
            pages = await queries
        assert [page.rows[0][0] for page in pages] == ["o00001"] * 20
