import contextlib
import functools
import uuid

import pytest

from tests.sdks.builds import COMMANDS, OVER_GRPC
from tests.sdks.client import TOKEN, SdkClient
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

RETRY_FOR_EVER = {
    "apiVersion": "dapr.io/v1alpha1",
    "kind": "Resiliency",
    "metadata": {"name": "patient"},
    "spec": {
        "policies": {"retries": {"always": {"policy": "constant", "duration": "50ms", "maxRetries": -1}}},
        "targets": {"components": {"gated": {"outbound": {"retry": "always"}}}},
    },
}


@pytest.fixture(scope="session")
def commands():
    return {name: build() for name, build in COMMANDS.items()}


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def gate(redis_server):
    """Stands before the store `gated`, whose calls wait for as long as it refuses connections."""
    with FaultProxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def new_sidecar(tmp_path_factory, redis_server, gate):
    return lambda: Sidecar(
        tmp_path_factory.mktemp("sidecar"),
        component("redis", "state.redis", redisHost=redis_server.address),
        component("gated", "state.redis", redisHost=gate.address),
        component("locks", "lock.redis", redisHost=redis_server.address),
        RETRY_FOR_EVER,
        env={"DAPR_API_TOKEN": TOKEN},
    )


@pytest.fixture(scope="session")
def sidecar(new_sidecar):
    with new_sidecar() as sidecar:
        yield sidecar


@pytest.fixture(scope="session")
def client_named(commands, sidecar):
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda name: stack.enter_context(contextlib.closing(SdkClient(commands[name], sidecar, name)))
        )


@pytest.fixture(params=COMMANDS)
def sdk(request, client_named):
    return client_named(request.param)


@pytest.fixture(params=OVER_GRPC)
def grpc_sdk(request, client_named):
    return client_named(request.param)


@pytest.fixture
def key():
    return f"key-{uuid.uuid4().hex[:12]}"
