import pytest

from tests.support.proxy import FaultProxy


@pytest.fixture
def proxy(server):
    with FaultProxy(server.port) as proxy:
        yield proxy
