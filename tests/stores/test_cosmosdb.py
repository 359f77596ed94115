import base64
import json
from dataclasses import replace

import httpx
import pytest

from statecar.errors import (
    BadRequest,
    Conflict,
    CredentialsRefused,
    Misconfigured,
    NotSupported,
    OutcomeUnknown,
    StoreFailure,
    Throttled,
    TooLarge,
    Unavailable,
)
from statecar.state.changes import Change
from statecar.stores.base import Read
from statecar.stores.drivers.cosmosdb import selecting
from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import STORE, Harness, open_client
from statecar.testing.queries import NEWEST_OF_ONE_CUSTOMER, query, save_orders
from tests.sidecar.moves.conftest import Pod
from tests.stores.cloud import beside_dapr
from tests.stores.cloud.checks import ContentionChecks, outcome, real_service, unique_name
from tests.stores.cloud.entra import EntraChecks
from tests.stores.cloud.fronts import Reply
from tests.stores.move_checks import check_a_move_there_and_back
from tests.stores.servers import cosmosdb

TYPE = "state.azure.cosmosdb"
ONE_PARTITION = {"partitionKey": "one"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with cosmosdb.emulator(tmp_path_factory.mktemp("cosmosdb")) as server:
        yield server


@pytest.fixture
def front(server):
    with cosmosdb.Model(server) as front:
        yield front


@pytest.fixture
def emulated(server, front):
    container = cosmosdb.create_container(server, unique_name(), defaultTtl=-1)

    def start():
        server.start()
        cosmosdb.create_container(server, container, defaultTtl=-1)

    metadata = {
        "url": front.url,
        "masterKey": cosmosdb.KEY,
        "database": cosmosdb.DATABASE,
        "collection": container,
    }
    return Harness(
        type=TYPE, metadata=metadata, stop=server.stop, start=start, survives_restart=False, expiry_slack=0.1
    )


@pytest.fixture
def documents(server, emulated):
    url = (
        f"http://127.0.0.1:{server.port}/dbs/{cosmosdb.DATABASE}/colls/{emulated.metadata['collection']}/docs"
    )

    def stored():
        found = httpx.get(url, trust_env=False).json()["Documents"]
        return {
            each["id"]: {name: each[name] for name in each if name[0] != "_" and name != "id"}
            for each in found
        }

    return stored


class TestConformance(StoreConformance):
    @pytest.fixture
    def harness(self, request):
        harness = real_service("STATECAR_TEST_COSMOSDB", TYPE) or request.getfixturevalue("emulated")
        return replace(harness, request_metadata=ONE_PARTITION)


async def test_a_receipt_goes_into_its_keys_own_partition(emulated):
    async with open_client(emulated, "receipts") as client:
        change = Change("k", b"1", metadata={"idempotencyKey": "a"})
        first = await client.service.write(STORE, [change])
        await client.save("k", b"2", etag=first[0])
        assert await client.service.write(STORE, [change]) == first
        assert await client.value("k") == b"2"


def refusal(status, detail=None, message="as documented"):
    headers = {"Content-Type": "application/json"} | ({"x-ms-substatus": str(detail)} if detail else {})
    return Reply(status, json.dumps({"code": str(status), "message": message}), headers)


class TestBoundary(ContentionChecks):
    write_faults = (
        (refusal(409), Conflict),
        (refusal(429, 3200), Throttled),
        (refusal(408), OutcomeUnknown),
        (refusal(500), OutcomeUnknown),
        (refusal(503), OutcomeUnknown),
        (refusal(413), TooLarge),
        (refusal(400), BadRequest),
        (refusal(404, 1003), Misconfigured),
        (refusal(403, 1014), StoreFailure),
        (refusal(401), CredentialsRefused),
        (refusal(403, message="This is blocked by your Cosmos DB account firewall settings."), Misconfigured),
    )
    read_faults = (
        (refusal(429, 3200), Throttled),
        (refusal(503), Unavailable),
        (refusal(404, 1002), Unavailable),
        (refusal(404, 1003), Misconfigured),
    )
    throttles = (Reply(429, headers={"x-ms-retry-after-ms": "1500"}),)
    busy = refusal(449)

    @pytest.fixture
    def harness(self, emulated):
        return emulated

    async def test_a_strong_read_goes_where_writes_go(self, front, client):
        await client.save("k", b"1")
        front.requests.clear()
        for consistency, batches in (("eventual", 0), ("strong", 1)):
            assert (await client.get("k", consistency)).value == b"1"
            assert sum(map(cosmosdb.is_batch, front.requests)) == batches

    async def test_a_throttled_operation_of_a_batch_passes_on_its_wait(self, front, client):
        front.write_faults.append(
            Reply(207, json.dumps([{"statusCode": 429, "retryAfterMilliseconds": 1500}]))
        )
        with pytest.raises(Throttled) as caught:
            await client.driver.transact([client.store.prepare(client.change("k", b"1"))])
        assert caught.value.retry_after == 1.5

    async def test_a_read_carries_the_session_token_of_the_last_write(self, front, client):
        async def token_sent_by(driver):
            await driver.get(client.store.stored_key("k"), Read())
            reads = (each for each in reversed(front.requests) if each.path.rstrip("/").endswith("%7Ck"))
            return next(reads).headers.get("x-ms-session-token")

        driver = client.driver
        await client.transact(client.change("k", b"1"))
        assert await token_sent_by(driver) == "0:1#1"
        await client.save("k", b"2")
        assert await token_sent_by(driver) == "0:1#2"
        await client.transact(client.change("k", b"3"))
        assert await token_sent_by(driver) == "0:1#3"
        reloaded = type(driver)(driver.settings)
        reloaded.inherit(driver)
        try:
            await reloaded.open()
            assert await token_sent_by(reloaded) == "0:1#3"
        finally:
            await reloaded.close()


class TestEntra(EntraChecks):
    @pytest.fixture
    def front(self, server, tls):
        with cosmosdb.Model(server, tls=tls) as front:
            yield front

    @pytest.fixture
    def harness(self, emulated):
        return replace(emulated, metadata=emulated.metadata | {"masterKey": ""})


@pytest.mark.parametrize(
    ("value", "is_json", "stored"),
    [
        (b'{"a":[1,0.5,"b"]}', True, {"value": {"a": [1, 0.5, "b"]}}),
        (b'"text"', True, {"value": "text"}),
        (b'{"a":1}', False, {"value": {"a": 1}}),
        (b'{"a": 1}', False, {"value": {"a": 1}, "sent": '{"a": 1}'}),
        (b'{"2":0,"1":0}', False, {"value": {"1": 0, "2": 0}, "sent": '{"2":0,"1":0}'}),
        (b'{"a":NaN}', False, None),
        (b'{"a":1.10}', True, None),
        (b"9007199254740993", True, None),
        (b'"\\ud800"', True, None),
        (b"[" * 127 + b"]" * 127, True, None),
        (b"\xff", False, None),
    ],
    ids=lambda each: repr(each)[:20],
)
async def test_a_value_is_json_only_where_that_is_exact(emulated, documents, value, is_json, stored):
    async with open_client(emulated, "app") as client:
        await client.save("k", value, is_json=is_json)
        assert await client.value("k") == value
    fields = stored or {"value": base64.b64encode(value).decode()}
    assert documents() == {"app||k": fields | {"isBinary": not stored, "partitionKey": "app||k"}}


async def test_bytes_have_a_lower_size_limit(emulated):
    async with open_client(emulated, "app") as client:
        changes = [client.change("small", b"1"), client.change("k", b"\xff" * 1_500_001, is_json=False)]
        assert await outcome(client.service.write(STORE, changes)) is TooLarge
        assert await client.get("small") is None


async def test_a_strong_listing_needs_a_strong_account(emulated, front):
    async with open_client(emulated, "app") as client:
        await client.save("k", b"1")
        with pytest.raises(NotSupported, match="level is Strong"):
            await client.driver.scan("app||", None, 10, strong=True)
    front.consistency = "Strong"
    async with open_client(emulated, "app") as client:
        assert (await client.driver.scan("app||", None, 10, strong=True)).keys == ["app||k"]


async def test_partitions_keep_a_key_apart(emulated):
    async with open_client(emulated, "app") as client:
        await client.save("k", b"1")
        await client.service.write(STORE, [Change("k", b"2", True, metadata=ONE_PARTITION)])
        assert await client.value("k") == b"1"
        client.metadata = ONE_PARTITION
        assert await client.value("k") == b"2"
        await client.save("elsewhere", b"3")
        page = await client.driver.scan("app||", None, 10, strong=False)
        assert (page.keys, page.partitions) == (["app||elsewhere", "app||k"], {"app||elsewhere": "one"})


async def test_a_query_reads_about_a_page(emulated):
    async with open_client(emulated, "app", maxScanKeys="12") as client:
        await save_orders(client, range(60))
        first = await query(client, NEWEST_OF_ONE_CUSTOMER)
        second = await query(client, {**NEWEST_OF_ONE_CUSTOMER, "page": {"limit": 5, "token": first.token}})
        unsorted = await query(client, {"filter": {"EQ": {"customer": "c1"}}, "page": {"limit": 2}})
    assert [key for key, _ in first.rows + second.rows] == [f"o{n:04}" for n in range(58, 28, -3)]
    assert ([key for key, _ in unsorted.rows], unsorted.keys_read) == (["o0001", "o0004"], 3)


async def test_a_query_past_ties_large_values_and_other_partitions(emulated, monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_ROWS", 3)
    numbers = {f"k#{n}" if n % 2 else f"k{n}": n // 5 for n in range(12)}
    async with open_client(emulated, "app") as client:
        for key, number in numbers.items():
            await client.save(key, json.dumps({"n": number, "note": "x" * 600_000 * (number == 1)}).encode())
        await client.service.write(STORE, [Change("k0", b'{"n":9}', True, metadata=ONE_PARTITION)])
        body = {"sort": [{"key": "n", "order": "DESC"}], "page": {"limit": 4}}
        keys = []
        for _ in range(3):
            page = await query(client, body)
            keys += [key for key, _ in page.rows]
            body["page"]["token"] = page.token
    assert (keys, page.token) == (sorted(numbers, key=lambda key: (-numbers[key], key)), None)


async def test_a_query_on_a_path_that_the_indexing_policy_leaves_out(emulated, front, monkeypatch):
    respond, refused = front.respond, []

    async def without_the_index(request):
        if b"ORDER BY c[" not in request.body:
            return await respond(request)
        refused.append(request)
        return refusal(
            400, message="The index path corresponding to the specified order-by item is excluded."
        )

    monkeypatch.setattr(front, "respond", without_the_index)
    async with open_client(emulated, "app") as client:
        await save_orders(client, range(9))
        page = await query(client, NEWEST_OF_ONE_CUSTOMER)
    assert refused
    assert [key for key, _ in page.rows] == ["o0007", "o0004", "o0001"]


async def test_a_transaction_stays_in_one_partition(emulated, documents):
    async with open_client(emulated, "app") as client:
        assert (
            await outcome(client.transact(client.change("a", b"1"), client.change("b", b"1"))) is NotSupported
        )
        await client.transact(client.change("a", b"2"))
        assert await client.value("a") == b"2"
    assert list(documents()) == ["app||a"]


async def test_an_actors_state_shares_a_partition(emulated, documents):
    async with open_client(emulated, "app", actorStateStore="true") as client:
        await client.service.transact_actor_state("cart", "7", [client.change(key, b"1") for key in "ab"])
        assert (await client.service.get_actor_state("cart", "7", "b")).value == b"1"
    assert documents()["app||cart||7||a"]["partitionKey"] == "app||cart||7"


async def test_a_full_transaction_of_deletes_of_absent_keys(emulated, documents):
    async with open_client(replace(emulated, request_metadata=ONE_PARTITION), "app") as client:
        deletes = [client.change(key, None) for key in "abc"]
        await client.transact(*deletes, *(client.change(f"k{n}", b"1") for n in range(96)))
    assert len(documents()) == 96


async def test_ttl_follows_the_container(emulated, server, front):
    async with open_client(
        emulated, "app", collection=cosmosdb.create_container(server, unique_name())
    ) as client:
        assert await outcome(client.save("k", b"1", ttl=60)) is NotSupported
        front.container_properties = {"defaultTtl": -1}
        await client.driver.ping()
        await client.save("k", b"1", ttl=60)
    front.container_properties = {}
    expiring = cosmosdb.create_container(server, unique_name(), defaultTtl=60)
    async with open_client(emulated, "app", collection=expiring) as client:
        await client.save("k", b"1")
        assert json.loads(front.writes[-1].body)["ttl"] == -1
        assert (await client.get("k")).expires_at is None


async def test_a_wrong_container_says_what_to_change(emulated, server):
    other_path = cosmosdb.create_container(server, unique_name(), path="/id")
    for container, advice in (("absent", "does not exist"), (other_path, "/partitionKey")):
        with pytest.raises(Misconfigured, match=advice):
            async with open_client(emulated, "app", collection=container):
                pass


async def test_beside_dapr(emulated, tmp_path):
    async with open_client(emulated, "app") as client:
        with beside_dapr.daprd_on(emulated, tmp_path) as daprd:
            dapr = await beside_dapr.assert_each_reads_the_other(daprd, client)
            await beside_dapr.assert_etags_guard_both_ways(dapr, client)
            await client.save("bytes", b'{"n":1.10}')
            assert dapr.value("store", "bytes") == b'{"n":1.10}'


async def test_a_live_move_there_and_back(emulated, tmp_path, monkeypatch):
    await check_a_move_there_and_back(emulated, tmp_path, monkeypatch)


async def test_a_partition_key_that_the_source_ignores_blocks_a_move(emulated, tmp_path):
    source = {"type": "state.sqlite", "connectionString": str(tmp_path / "source.db")}
    one = await Pod("app").serve(source, {"type": TYPE} | emulated.metadata, holdCutover="true")
    try:
        await one.reaches("Ready")
        await one.service.write(STORE, [Change("a", b"1", metadata=ONE_PARTITION)])
        await one.reaches("Blocked", mentioning="partitionKey")
    finally:
        await one.registry.close()
