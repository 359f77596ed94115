"""The life cycle of an index, which is the same on every store."""

import asyncio

import pytest
from msgspec.structs import replace

from statecar.components.definitions.identity import Identity
from statecar.components.plan import make_plan
from statecar.errors import Misconfigured, StatementTimeout, StoreFailure, Unavailable
from statecar.service.keyspace import scan
from statecar.service.query.advice import ScanTooLarge
from statecar.state import election, health, indexer, lease
from statecar.state.index_record import Phase
from statecar.stores.base import Candidates, Write
from statecar.stores.query import IndexOutOfStep
from statecar.testing.harness import STORE, Harness, eventually, open_client
from statecar.testing.queries import NEWEST_OF_ONE_CUSTOMER, query, save_orders, until_indexes_settle
from tests.support.indexed_memory import Database, IndexedDriver

MEMORY = Harness(type="state.in-memory")
INDEX = "customer,placedAt"
NEWEST = b'{"customer":"c1","placedAt":1000}'


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.05)
    monkeypatch.setattr(health, "INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(election, "TERM_SECONDS", 0.1)
    monkeypatch.setattr(indexer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(indexer, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(indexer, "DOUBT_SECONDS", 0.1)
    return Database(monkeypatch)


def sidecar(app_id="shop", **metadata):
    return open_client(MEMORY, app_id, keyPrefix="shop", **metadata)


async def until(condition):
    async def holds():
        return condition()

    await eventually(holds)


def status(client):
    return next(iter(client.store.indexes.statuses()), None)


async def newest(client):
    page = await query(client, NEWEST_OF_ONE_CUSTOMER)
    return page.rows[0][0], page.keys_read


def stall_at(database, wanted_cursor):
    reached, released = asyncio.Event(), asyncio.Event()

    async def stall(_driver, cursor):
        if cursor == wanted_cursor:
            reached.set()
            await released.wait()

    database.before_step = stall
    return reached, released


async def test_an_index_is_kept_by_all_before_it_is_built_and_used_only_after(database):
    async with sidecar("other") as other:
        await save_orders(other, range(30))
        reached, released = stall_at(database, "shop||o0019")
        async with sidecar(indexes=INDEX, maxScanKeys="20") as shop:
            await reached.wait()
            await other.save("o0000", NEWEST)  # behind the builder
            assert (status(shop).phase, status(shop).keys_done) == (Phase.BUILDING, 20)
            assert shop.registry.slot(STORE).report().progress == (
                "The index customer,placedAt is building, at about 20 keys."
            )
            assert await newest(other) == ("o0000", 30)
            with pytest.raises(ScanTooLarge, match="wait until the index"):
                await newest(shop)
            released.set()
            await until_indexes_settle(shop)
            assert await newest(shop) == ("o0000", 11)
            assert not shop.registry.slot(STORE).report().progress


async def test_a_build_stops_if_the_operator_names_an_outside_writer_after_it_began(database):
    reached, released = stall_at(database, "shop||o0009")
    async with sidecar("other") as other:
        await save_orders(other, range(30))
        async with sidecar(indexes=INDEX) as shop:
            await reached.wait()
            shop.store.outside_writer = other.store.outside_writer = "the pod old may write these keys"
            released.set()
            for _ in range(20):  # longer than the rest of the pass
                await shop.store.gate.changed()
            assert (status(shop).phase, status(shop).problem) == (Phase.BUILDING, shop.store.outside_writer)
            shop.store.outside_writer = other.store.outside_writer = ""
            await until_indexes_settle(shop)


async def test_another_sidecar_goes_on_where_the_builder_stopped(database):
    reached, _ = stall_at(database, "shop||o0019")
    async with sidecar("other") as other:
        await save_orders(other, range(30))
    async with sidecar(indexes=INDEX):
        await reached.wait()
    stall_at(database, "nowhere")
    async with sidecar(indexes=INDEX) as second:
        await until_indexes_settle(second)
        assert database.steps == [None, "shop||o0009", "shop||o0019", "shop||o0029"]
        assert await newest(second) == ("o0028", 10)


async def test_a_build_goes_on_from_where_it_failed(database):
    failures = [Unavailable("the connection was lost")]

    async def fail_once(_driver, cursor):
        if cursor == "shop||o0019" and failures:
            raise failures.pop()

    database.before_step = fail_once
    async with sidecar("other") as other:
        await save_orders(other, range(30))
    async with sidecar(indexes=INDEX) as shop:
        await until_indexes_settle(shop)
    assert (failures, database.steps) == ([], [None, "shop||o0009", "shop||o0019", "shop||o0029"])


async def test_a_write_that_began_before_the_index_and_lands_after_its_build_is_indexed(database):
    sent, arrives = asyncio.Event(), asyncio.Event()

    async def delay(write):
        if write.key == "shop||late":
            sent.set()
            await arrives.wait()

    database.before_save = delay
    async with sidecar("other") as other:
        saving = asyncio.create_task(other.save("late", NEWEST))
        await sent.wait()
        async with sidecar(indexes=INDEX) as shop:
            await until_indexes_settle(shop, other)
            arrives.set()
            await saving
            assert await newest(shop) == ("late", 1)


async def test_a_write_that_bypassed_the_index_is_reported_and_mended(database, monkeypatch, caplog):
    async with sidecar(indexes=INDEX) as shop:
        await save_orders(shop, range(30))
        await until_indexes_settle(shop)
        await database.data.save(Write("shop||bypass", NEWEST), NEWEST)
        reached, released = stall_at(database, "shop||o0018")
        monkeypatch.setattr(indexer, "CHECK_SECONDS", 0.05)
        await reached.wait()
        assert status(shop).phase is Phase.REPAIRING
        assert "1 of its entries were missing or wrong" in status(shop).problem
        assert "is set aside" in caplog.text
        assert await newest(shop) == ("bypass", 31)
        released.set()
        await until_indexes_settle(shop)
        assert await newest(shop) == ("bypass", 11)


async def test_an_index_that_a_query_finds_out_of_step_is_set_aside_for_all(database, monkeypatch):
    async def out_of_step(selection, _cursor):
        if selection.indexes:
            raise IndexOutOfStep(selection.indexes[0], "it was evicted")

    async with sidecar(indexes=INDEX) as shop, sidecar(indexes=INDEX, maxScanKeys="20") as second:
        await save_orders(shop, range(30))
        await until_indexes_settle(shop, second)
        _, released = stall_at(database, None)
        database.entries.clear()
        monkeypatch.setattr(shop.driver, "select", out_of_step)
        assert await newest(shop) == ("o0028", 30)
        await until(lambda: status(second).problem == "it was evicted")
        with pytest.raises(Unavailable, match="is repaired"):
            await newest(second)
        released.set()
        await until_indexes_settle(second)
        assert await newest(second) == ("o0028", 10)


async def test_an_index_stays_while_any_generation_or_app_declares_it(database):
    async with sidecar("other", indexes=INDEX) as other, sidecar() as newer:
        async with sidecar(indexes=INDEX) as older:
            await save_orders(older, range(3))
            await until(lambda: status(other).declared_by == ["other/store", "shop/store"])
            await until_indexes_settle(older)
            epoch = other.store.indexes.entries[INDEX].epoch
        await until(lambda: status(other).declared_by == ["other/store"])
        assert other.store.indexes.entries[INDEX].epoch == epoch
        assert newer.driver.kept


async def test_a_doubt_that_is_answered_drops_nothing(database, monkeypatch):
    monkeypatch.setattr(indexer, "DOUBT_SECONDS", 3600)
    async with sidecar(indexes=INDEX) as older:
        await until_indexes_settle(older)
        doubts = []
        older.store.lease.followers.append(
            lambda _, found: doubts.extend(found.indexes[INDEX].holders.values())
        )
        async with sidecar():
            await until(lambda: any(doubts) and not doubts[-1])
            assert status(older).phase is Phase.READY


async def test_a_dropped_index_is_kept_until_no_query_uses_it_and_leaves_nothing(database):
    async with sidecar(indexes=INDEX) as shop:
        await save_orders(shop, range(3))
        await until_indexes_settle(shop)
    async with sidecar() as shop:
        seen = {}

        def note(_record, found):
            if entry := found.indexes.get(INDEX):
                seen[entry.phase] = bool(shop.store.indexes.ready), bool(shop.driver.kept)

        shop.store.lease.followers.append(note)
        await until(lambda: len(database.data._records) == 3)
    assert not database.entries
    assert seen == {Phase.READY: (True, True), Phase.RETIRING: (False, True), Phase.DROPPING: (False, False)}


async def test_a_build_that_fails_says_why_and_is_tried_again(database):
    async def refuse(*_):
        raise StoreFailure("permission denied")

    database.before_step = refuse
    async with sidecar(indexes=INDEX) as shop:
        await until(lambda: status(shop).problem == "permission denied")
        await save_orders(shop, range(3))
        assert await newest(shop) == ("o0001", 3)
        stall_at(database, "nowhere")
        await until_indexes_settle(shop)
        assert not status(shop).problem


async def test_a_store_with_no_index_writes_nothing_of_its_own(database):
    async with sidecar() as shop:
        await shop.save("k", b"1")
        await shop.store.lease.read_now()
        assert list(database.data._records) == ["shop||k"]


async def test_a_refused_scan_names_the_index_or_why_none_would_help(database):
    async with sidecar(maxScanKeys="2") as shop, sidecar(maxScanKeys="2", compression="zstd") as packing:
        await save_orders(shop, range(3))
        with pytest.raises(ScanTooLarge, match='declare indexes: "customer,placedAt"'):
            await newest(shop)
        with pytest.raises(ScanTooLarge, match="the values are compressed"):
            await newest(packing)


async def test_rows_out_of_order_fail_the_query(database, monkeypatch):
    async def oldest_first(self, _selection, _cursor):
        return Candidates(ordered=list(self._records.items()))

    monkeypatch.setattr(IndexedDriver, "select", oldest_first)
    async with sidecar() as shop:
        await save_orders(shop, range(9))
        with pytest.raises(StoreFailure, match="out of order"):
            await newest(shop)


@pytest.mark.parametrize("is_stopped_by_the_database", [False, True])
async def test_a_query_that_is_too_slow_in_the_database_scans(
    database, monkeypatch, is_stopped_by_the_database
):
    async def too_slow(*_):
        if is_stopped_by_the_database:
            raise StatementTimeout("canceling statement due to statement timeout")
        await asyncio.Event().wait()

    monkeypatch.setattr(IndexedDriver, "select", too_slow)
    monkeypatch.setattr(scan, "_PUSHDOWN_SHARE", 0.001)
    async with sidecar(maxScanKeys="20") as shop:
        await save_orders(shop, range(9))
        await shop.save("newest", NEWEST)
        shop.driver.call_timeout = 30
        assert await newest(shop) == ("newest", 10)
        await save_orders(shop, range(30))
        with pytest.raises(ScanTooLarge, match=f'declare indexes: "{INDEX}"'):
            await newest(shop)


def declared(harness, **metadata):
    return make_plan(harness.definition(**metadata), Identity("shop")).indexes


@pytest.mark.parametrize(
    ("metadata", "indexes"),
    [
        ({"indexes": " customer , placedAt;status; status;\n"}, ("customer,placedAt", "status")),
        ({"indexes": "customer,$KEY\naddress.city\n"}, ("customer", "address.city")),
        ({"indexes": "$key", "compression": "zstd"}, ()),
        ({"queryIndexes": '[{"indexes":[{"key":"a"}]}]', "compression": "zstd"}, ()),
        ({"queryIndexes": "city"}, ()),
        (
            {
                "indexes": "a",
                "queryIndexes": '[{"name":"x","indexes":[{"key":"a"},{"key":"b.c","type":"TEXT"}]}]',
            },
            ("a", "b.c"),
        ),
    ],
)
def test_declarations(database, metadata, indexes):
    assert declared(MEMORY, **metadata) == indexes


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"indexes": "a,,b"}, "must have paths of 1 to"),
        ({"indexes": "$key,a"}, "may only come last"),
        ({"indexes": "a,b,c,d,e"}, "at most 4 paths"),
        ({"indexes": "placedAt DESC"}, "both directions"),
        ({"indexes": '["a"]'}, "not a list"),
        ({"indexes": ";".join(f"a{n}" for n in range(33))}, "at most 32"),
        ({"indexes": "a", "compression": "zstd"}, "the values are compressed"),
    ],
)
def test_bad_declarations(database, metadata, message):
    with pytest.raises(Misconfigured, match=message):
        declared(MEMORY, **metadata)


def test_redis_refuses_query_indexes_that_it_cannot_read():
    redis = Harness(type="state.redis", metadata={"redisHost": "127.0.0.1:6379"})
    with pytest.raises(Misconfigured, match="queryIndexes must be JSON"):
        declared(redis, queryIndexes="city")


def test_no_index_holds_the_plain_text_of_encrypted_values(database):
    definition = MEMORY.definition(indexes="a", primaryEncryptionKey="00" * 16)
    definition = replace(definition, secret_names={"primaryencryptionkey": "key"})
    with pytest.raises(Misconfigured, match="the values are encrypted"):
        make_plan(definition, Identity("shop"))


def test_a_store_with_no_indexes_refuses_them_but_not_the_field_that_dapr_ignores():
    assert declared(MEMORY, queryIndexes='[{"indexes":[{"key":"a"}]}]', indexes="$key") == ()
    with pytest.raises(Misconfigured, match="remove indexes"):
        declared(MEMORY, indexes="a")
