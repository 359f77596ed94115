import itertools
import json
import signal
from dataclasses import replace
from functools import partial

import pytest
from azure.core.credentials import AzureNamedKeyCredential
from azure.data.tables import TableClient

from statecar.errors import (
    BadRequest,
    Conflict,
    CredentialsRefused,
    Misconfigured,
    OutcomeUnknown,
    Throttled,
    TooLarge,
    Unavailable,
    UnreadableValue,
)
from statecar.stores.base import Read, Write
from statecar.stores.drivers.tablestorage.layout import Rows
from statecar.testing.conformance import StoreConformance, listed
from statecar.testing.harness import Harness, open_client
from tests.stores.cloud import beside_dapr
from tests.stores.cloud.checks import BoundaryChecks, outcome, real_service, unique_name
from tests.stores.cloud.entra import EntraChecks
from tests.stores.cloud.fronts import HttpFront, Reply
from tests.stores.servers.blobstorage import ACCOUNT, KEY, azurite

TYPE = "state.azure.tablestorage"
NO_ROW = "_dapr_empty_row_key_value_"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite"), "table") as server:
        yield server


@pytest.fixture
def emulated(server):
    metadata = {"accountName": ACCOUNT, "accountKey": KEY, "tableName": unique_name()}
    metadata["serviceURL"] = f"http://127.0.0.1:{server.port}/{ACCOUNT}"
    stop = partial(server.stop, signal.SIGINT)  # on no other signal does it save its tables
    return Harness(type=TYPE, metadata=metadata, stop=stop, start=server.start)


@pytest.fixture
def table(emulated):
    url, name = emulated.metadata["serviceURL"], emulated.metadata["tableName"]
    with TableClient(url, name, credential=AzureNamedKeyCredential(ACCOUNT, KEY)) as client:
        yield client


class TestConformance(StoreConformance):
    @pytest.fixture
    def harness(self, request):
        return real_service("STATECAR_TEST_TABLESTORAGE", TYPE) or request.getfixturevalue("emulated")


def refusal(status, code):
    body = {"odata.error": {"code": code, "message": {"lang": "en-US", "value": "as documented"}}}
    return Reply(status, json.dumps(body), {"Content-Type": "application/json"})


class TestBoundary(BoundaryChecks):
    write_faults = (
        (refusal(409, "EntityAlreadyExists"), Conflict),
        (refusal(503, "ServerBusy"), Throttled),
        (refusal(500, "OperationTimedOut"), OutcomeUnknown),
        (refusal(413, "RequestBodyTooLarge"), TooLarge),
        (refusal(400, "PropertyValueTooLarge"), BadRequest),
        (refusal(404, "TableNotFound"), Misconfigured),
        (refusal(404, "ResourceNotFound"), Misconfigured),
        (refusal(403, "AuthorizationPermissionMismatch"), CredentialsRefused),
    )
    read_faults = (
        (refusal(503, "ServerBusy"), Throttled),
        (refusal(500, "InternalError"), Unavailable),
        (refusal(404, "TableNotFound"), Misconfigured),
    )
    throttles = (Reply(429, headers={"Retry-After": "1.5"}),)

    @pytest.fixture
    def front(self, server):
        with HttpFront(server.port, is_write=lambda request: request.method != "GET") as front:
            yield front

    @pytest.fixture
    def harness(self, emulated, front):
        return replace(emulated, metadata=emulated.metadata | {"serviceURL": f"{front.url}/{ACCOUNT}"})


class TestEntra(EntraChecks):
    @pytest.fixture
    def front(self, tls):
        def answer(request):
            if "filter" in request.path:
                return Reply(200, '{"value":[]}', {"Content-Type": "application/json"})
            return refusal(404, "ResourceNotFound")

        with HttpFront(answer=answer, tls=tls) as front:
            yield front

    @pytest.fixture
    def harness(self, front):
        return Harness(
            type=TYPE, metadata={"accountName": ACCOUNT, "tableName": "state", "serviceURL": front.url}
        )


@pytest.mark.parametrize(
    ("metadata", "row"),
    [
        ({}, ("app", "k")),
        ({"keyPrefix": "none"}, ("k", "")),
        ({"keyPrefix": "none", "cosmosDbMode": "true"}, ("k", NO_ROW)),
    ],
)
async def test_rows_lie_in_daprs_layout(emulated, table, metadata, row):
    async with open_client(emulated, "app", **metadata) as client:
        await client.save("k", b'{"n": 1.10}')
        assert await listed(client, "", 5) == ["k"]
    assert list(table.list_entities()) == [{"PartitionKey": row[0], "RowKey": row[1], "Value": '{"n": 1.10}'}]


@pytest.mark.parametrize("on_cosmos", [False, True])
def test_no_two_keys_share_a_row(on_cosmos):
    rows, pieces = Rows(on_cosmos), ("", "a", "|", "||", "/", "~2F", NO_ROW)
    for key in set(map("".join, itertools.product(pieces, repeat=5))):
        assert rows.key(rows.of(key)) == key


async def test_keys_that_dapr_would_put_in_one_row_stay_apart(emulated):
    keys = [
        "app",
        "app||",
        "app||a",
        "app|||a",
        "app||t||1||a",
        "app||t||1||b",
        "app||||statecar-x",
        "||x",
        "a/b",
    ]
    keys += ["app||a','b", "app||a)", "app||a,RowKey='b'", "app||''", "app||%41", "app||A", "app||a&b=c"]
    async with open_client(emulated, "other") as client:
        for key in keys:
            await client.driver.save(Write(key, key.encode(), create_only=True), key.encode())
        assert [(await client.driver.get(key, Read())).value.decode() for key in keys] == keys
        for prefix in {key[:length] for key in keys for length in range(9)}:
            found, cursor = [], None
            while True:
                page = await client.driver.scan(prefix, cursor, 5, True)
                found += page.keys
                if not (cursor := page.cursor):
                    break
            assert sorted(found) == sorted(key for key in keys if key.startswith(prefix)), prefix
        assert await outcome(client.driver.scan("", "nonsense", 5, True)) is BadRequest


async def test_a_value_is_text_wherever_one_property_can_hold_it(emulated, table):
    async with open_client(emulated, "app") as client:
        for value, kind in (
            (b"\xff" * 140_000, bytes),
            (b"\xff", bytes),
            ("語".encode() * 32768, str),
            ("😀".encode() * 16385, bytes),
            (b"2027-01-01T00:00:00Z", str),
            ("\ufeffa".encode(), str),
        ):
            await client.save("k", value, is_json=False)
            assert await client.value("k") == value
            assert type(table.get_entity("app", "k")["Value"]) is kind
        table.upsert_entity({"PartitionKey": "app", "RowKey": "k", "Value": 1})
        assert await outcome(client.get("k")) is UnreadableValue


@pytest.mark.parametrize(
    ("metadata", "error", "advice"),
    [
        ({"skipCreateTable": "true"}, Misconfigured, "table does not exist"),
        ({"tableName": "not-allowed"}, Misconfigured, "tableName"),
        ({"accountKey": "d3Jvbmcga2V5"}, CredentialsRefused, "authenticate"),
    ],
)
async def test_a_wrong_component_says_what_to_change(emulated, metadata, error, advice):
    with pytest.raises(error, match=advice):
        async with open_client(emulated, "app", **metadata):
            pass


async def test_beside_dapr(emulated, tmp_path):
    async with open_client(emulated, "app") as client:
        with beside_dapr.daprd_on(emulated, tmp_path) as daprd:
            dapr = await beside_dapr.assert_each_reads_the_other(daprd, client)
            await beside_dapr.assert_etags_guard_both_ways(dapr, client)
            await client.save("k", b"4", etag=dapr.get("store", "k").etag)
            for key in ("é 語", "a'b", "a+b", "a|b", "50%"):
                await client.save(key, b"1")
                assert dapr.value("store", key) == b"1", key
