import pytest

from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness
from tests.stores.servers.postgresql import PgBouncer, PostgresServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres"), "fsync=off") as server:
        yield server


@pytest.fixture(scope="module")
def bouncer(server):
    with PgBouncer(server.folder, server) as bouncer:
        yield bouncer


def harness_for(server, version="v2", port=None, **metadata):
    return Harness(
        type="state.postgresql",
        version=version,
        metadata=server.metadata(port) | ({"tablePrefix": "v2_"} if version == "v2" else {}) | metadata,
        stop=server.stop,
        start=server.start,
        expiry_slack=0.1,
    )


class TestV1(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server, "v1")


class TestV2(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server)


class TestThroughPgBouncer(StoreConformance):
    @pytest.fixture
    def harness(self, bouncer):
        return harness_for(bouncer, "v1", tableName="pooled")
