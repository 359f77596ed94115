"""With a real daprd in front: `make test-behind-daprd`. See docs/behind-daprd.md."""

import contextlib

import pytest

from tests.support.api import HttpApi
from tests.support.grpc_api import GrpcApi
from tests.support.redis_server import RedisServer


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def redis_server(tmp_path, stack):
    return stack.enter_context(RedisServer(tmp_path, "--appendonly", "yes"))


@pytest.fixture
def http(stack):
    return lambda runtime: stack.enter_context(contextlib.closing(HttpApi(runtime)))


@pytest.fixture
def grpc(stack):
    return lambda runtime: stack.enter_context(contextlib.closing(GrpcApi(runtime)))
