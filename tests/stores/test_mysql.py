import pytest

from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness
from tests.stores.servers.mysql import MariaDbServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MariaDbServer(tmp_path_factory.mktemp("mysql")) as server:
        yield server


def harness_for(server, port=None, **metadata):
    return Harness(
        type="state.mysql",
        metadata=server.metadata(port) | metadata,
        stop=server.stop,
        start=server.start,
        expiry_slack=0.1,
    )


class TestMySql(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server)
