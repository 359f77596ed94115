import pytest

from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness
from tests.stores.servers.mongodb import MongoServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MongoServer(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


def harness_for(server, port=None, **metadata):
    return Harness(
        type="state.mongodb",
        metadata=server.metadata(port) | {"operationTimeout": "30s"} | metadata,
        stop=server.stop,
        start=server.start,
        expiry_slack=0.1,
    )


class TestMongoDb(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server)
