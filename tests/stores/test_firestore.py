import time

import grpc
import pytest
from google.cloud.datastore_v1 import DatastoreClient, types
from google.cloud.datastore_v1.services.datastore.transports import DatastoreGrpcTransport

from statecar.errors import Conflict
from statecar.stores.base import Record
from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness, open_client
from tests.stores.cloud import beside_dapr
from tests.stores.cloud.checks import outcome, real_service, unique_name
from tests.stores.cloud.google import GoogleBoundaryChecks
from tests.stores.servers import google
from tests.support.api import ApiError

TYPE = "state.gcp.firestore"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with google.firestore(tmp_path_factory.mktemp("firestore")) as server:
        yield server


@pytest.fixture
def emulated(server):
    metadata = {
        "project_id": google.PROJECT,
        "endpoint": f"127.0.0.1:{server.port}",
        "entity_kind": unique_name(),
    }
    return Harness(
        type=TYPE,
        metadata=metadata,
        stop=server.stop,
        start=server.start,
        survives_restart=False,
        expiry_slack=1.1,
    )


class TestConformance(StoreConformance):
    @pytest.fixture
    def harness(self, request):
        return real_service("STATECAR_TEST_FIRESTORE", TYPE) or request.getfixturevalue("emulated")


def found(name, value, version):
    entity = {
        "key": {"path": [{"kind": "DaprState", "name": name}]},
        "properties": {"Value": {"string_value": value}},
    }
    return types.LookupResponse(found=[{"entity": entity, "version": version}])


class TestBoundary(GoogleBoundaryChecks):
    @pytest.fixture
    def replies(self):
        return {"Commit": types.CommitResponse(mutation_results=[{"version": 8}])}

    @pytest.fixture
    def harness(self, front):
        return Harness(type=TYPE, metadata={"project_id": google.PROJECT, "endpoint": front.address})

    async def test_a_write_stands_on_the_version_that_it_checked(self, front, client):
        front.replies["Lookup"] = found(client.store.stored_key("k"), "1", 7)
        assert await client.get("k") == Record(b"1", "7")
        assert await outcome(client.save("k", b"2", etag="6")) is Conflict
        assert await outcome(client.save("k", b"2", concurrency="first-write")) is Conflict
        assert await client.save("k", b"2", etag="7") == "8"
        ((mutation,),) = [commit.mutations for commit in front.sent("Commit", types.CommitRequest)]
        assert (mutation.base_version, mutation.conflict_resolution_strategy.name) == (7, "FAIL")
        assert mutation.update.properties["Value"].string_value == "2"

    async def test_a_skipped_mutation_is_no_success(self, front, client):
        front.write_faults.append(
            types.CommitResponse(mutation_results=[{"version": 7, "conflict_detected": True}])
        )
        assert await client.save("k", b"1") == "8"


async def test_entities_lie_in_daprs_layout(emulated):
    async with open_client(emulated, "app") as client:
        await client.save("text", b'{"n":1.10}')
        await client.save("long", b'"%s"' % (b"x" * 1499))
        await client.save("binary", b"\xff", is_json=False, ttl=100)
    with grpc.insecure_channel(emulated.metadata["endpoint"]) as channel:
        query = {
            "project_id": google.PROJECT,
            "query": {"kind": [{"name": emulated.metadata["entity_kind"]}]},
        }
        batch = DatastoreClient(transport=DatastoreGrpcTransport(channel=channel)).run_query(query).batch
    stored = {each.entity.key.path[0].name: dict(each.entity.properties) for each in batch.entity_results}
    assert stored["app||text"] == {"Value": types.Value(string_value='{"n":1.10}')}
    assert stored["app||long"]["Value"].exclude_from_indexes
    assert stored["app||binary"]["Value"].blob_value == b"\xff"
    expiry = stored["app||binary"]["ExpiresAt"].timestamp_value.timestamp()
    assert expiry == pytest.approx(time.time() + 100, abs=30, rel=0)


async def test_beside_dapr(emulated, tmp_path):
    async with open_client(emulated, "app") as client:
        with beside_dapr.daprd_on(emulated, tmp_path) as daprd:
            dapr = await beside_dapr.assert_each_reads_the_other(daprd, client)
            etag = await client.save("k", b"1")
            dapr.put("store", "k", b"2")
            assert await outcome(client.save("k", b"3", etag=etag)) is Conflict
            await client.save("expiring", b"1", ttl=100)
            with pytest.raises(ApiError, match="ExpiresAt"):
                dapr.get("store", "expiring")
