import pytest

from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness
from tests.stores.servers.etcd import EtcdServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with EtcdServer(tmp_path_factory.mktemp("etcd")) as server:
        yield server


def harness_for(server, version="v2", port=None, **metadata):
    return Harness(
        type="state.etcd",
        version=version,
        metadata=server.metadata(port) | metadata,
        stop=server.stop,
        start=server.start,
    )


class TestV1(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server, "v1")


class TestV2(StoreConformance):
    @pytest.fixture
    def harness(self, server):
        return harness_for(server, keyPrefixPath="/dapr")
