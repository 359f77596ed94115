import base64
import re
from pathlib import Path

import grpc
import pytest
from google.cloud.spanner_admin_database_v1 import DatabaseAdminClient
from google.cloud.spanner_admin_database_v1.services.database_admin.transports import (
    DatabaseAdminGrpcTransport,
)
from google.cloud.spanner_admin_instance_v1 import InstanceAdminClient
from google.cloud.spanner_admin_instance_v1.services.instance_admin.transports import (
    InstanceAdminGrpcTransport,
)
from google.cloud.spanner_v1 import types
from google.cloud.spanner_v1.services.spanner import SpannerClient
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcTransport

from statecar.errors import Conflict, Misconfigured
from statecar.stores.base import Record
from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness, open_client
from tests.stores.cloud.checks import outcome, real_service
from tests.stores.cloud.google import GoogleBoundaryChecks
from tests.stores.servers import google

TYPE = "state.gcp.spanner"
PLACE = {"project_id": google.PROJECT, "instance": "test", "database": "state"}
INSTANCE = f"projects/{google.PROJECT}/instances/test"


def connect(server):
    return grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.use_local_subchannel_pool", 1)])


def create_database(server, *statements):
    with connect(server) as channel:
        instances = InstanceAdminClient(transport=InstanceAdminGrpcTransport(channel=channel))
        instances.create_instance({"parent": f"projects/{google.PROJECT}", "instance_id": "test"}).result()
        request = {
            "parent": INSTANCE,
            "create_statement": "CREATE DATABASE state",
            "extra_statements": statements,
        }
        DatabaseAdminClient(transport=DatabaseAdminGrpcTransport(channel=channel)).create_database(
            request
        ).result()


def documented_sql():
    page = Path(__file__).parents[2] / "docs/stores/spanner.md"
    blocks = re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)
    return [statement.strip() for block in blocks for statement in block.split(";") if statement.strip()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with google.spanner(tmp_path_factory.mktemp("spanner")) as server:
        create_database(server)
        yield server


@pytest.fixture
def emulated(server):
    def start():  # the emulator forgets everything, so the table now comes from the manual
        server.start()
        create_database(server, documented_sql()[0])

    metadata = PLACE | {"endpoint": f"127.0.0.1:{server.port}"}
    return Harness(
        type=TYPE, metadata=metadata, stop=server.stop, start=start, survives_restart=False, expiry_slack=0.1
    )


class TestConformance(StoreConformance):
    @pytest.fixture
    def harness(self, request):
        return real_service("STATECAR_TEST_SPANNER", TYPE) or request.getfixturevalue("emulated")


def part(*cells, **fields):
    message = types.PartialResultSet(**fields)
    for cell in cells:
        types.PartialResultSet.pb(message).values.add(
            **({"string_value": cell} if cell else {"null_value": 0})
        )
    return message


class TestBoundary(GoogleBoundaryChecks):
    @pytest.fixture
    def replies(self):
        begun = part(metadata={"transaction": {"id": b"tx"}}, precommit_token={"precommit_token": b"first"})
        return {"CreateSession": types.Session(name="session"), "StreamingRead": [begun]}

    @pytest.fixture
    def harness(self, front):
        return Harness(type=TYPE, metadata=PLACE | {"endpoint": front.address})

    async def test_a_value_that_arrives_in_pieces(self, front, client):
        text = base64.b64encode(b'"in pieces"').decode()
        front.replies["StreamingRead"] = [
            part(client.store.stored_key("k"), None, "etag", text[:3], chunked_value=True),
            part(text[3:7], chunked_value=True),
            part(text[7:]),
        ]
        assert await client.get("k") == Record(b'"in pieces"', "etag")

    async def test_a_failed_check_frees_its_locks(self, front, client):
        assert await outcome(client.save("k", b"1", etag="stale")) is Conflict
        assert [request.transaction_id for request in front.sent("Rollback", types.RollbackRequest)] == [
            b"tx"
        ]
        assert not front.writes

    async def test_a_commit_that_is_put_off_is_sent_with_the_new_token(self, front, client):
        front.write_faults.append(types.CommitResponse(precommit_token={"precommit_token": b"second"}))
        await client.save("k", b"1", concurrency="first-write")
        commits = front.sent("Commit", types.CommitRequest)
        sent = [(commit.transaction_id, commit.precommit_token.precommit_token) for commit in commits]
        assert sent == [(b"tx", b"first"), (b"tx", b"second")]

    async def test_a_session_that_has_ended_is_replaced(self, front, client):
        front.replies["CreateSession"] = types.Session(name="another")
        front.write_faults.append(("NOT_FOUND", "Session not found: session"))
        await client.save("k", b"1")
        assert [commit.session for commit in front.sent("Commit", types.CommitRequest)] == [
            "session",
            "another",
        ]


async def test_the_manuals_queries(emulated, server):
    async with open_client(emulated, "shop", actorStateStore="true") as client:
        await client.save("order-1", b'{"total":2}')
        await client.save("order-2", b'{"total":3}')
        await client.service.transact_actor_state("cart", "7", [client.change("items", b"[1]")])
    with connect(server) as channel:
        spanner = SpannerClient(transport=SpannerGrpcTransport(channel=channel))
        session = spanner.create_session(database=f"{INSTANCE}/databases/state").name
        results = [spanner.execute_sql({"session": session, "sql": sql}) for sql in documented_sql()[1:]]
    assert [[list(row) for row in result.rows] for result in results] == [
        [["2", "5"]],
        [["7", "items", "[1]"]],
    ]


async def test_a_missing_database_is_named(emulated):
    with pytest.raises(Misconfigured, match="Database not found"):
        async with open_client(emulated, "app", database="absent"):
            pass
