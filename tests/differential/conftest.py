import contextlib
import json
import uuid

import pytest

from tests.differential.side import TOKEN, Side
from tests.support.api import HttpApi
from tests.support.daprd import Daprd
from tests.support.grpc_api import GrpcApi
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

TRANSPORTS = {"http": HttpApi, "grpc": GrpcApi}


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("differential")


@pytest.fixture(scope="session")
def redis_server(folder):
    with RedisServer(folder) as server:
        yield server


def manifests(folder, redis_server):
    """One set, for both runtimes, on the same databases."""
    (folder / "secrets.json").write_text(json.dumps({"old": "0f" * 16, "new": "a1" * 32}))
    old, new = ({"secretKeyRef": {"name": name, "key": name}} for name in ("old", "new"))
    vault = {"auth": {"secretStore": "vault"}}
    variants = {
        "": {},
        "-old-key": {"top": vault, "primaryEncryptionKey": old},
        "-encrypted": {"top": vault, "primaryEncryptionKey": new, "secondaryEncryptionKey": old},
        **{f"-{prefix}": {"keyPrefix": prefix} for prefix in ("none", "name", "namespace")},
        "-custom": {"keyPrefix": "Team"},
    }
    databases = {
        "redis": {"redisHost": redis_server.address},
        "sqlite": {"connectionString": str(folder / "state.db")},
    }
    yield component("vault", "secretstores.local.file", secretsFile=str(folder / "secrets.json"))
    for database, address in databases.items():
        for suffix, metadata in variants.items():
            yield component(database + suffix, f"state.{database}", **address, **metadata)


@pytest.fixture(scope="session")
def runtimes(folder, redis_server):
    both, env = list(manifests(folder, redis_server)), {"NAMESPACE": "shop", "DAPR_API_TOKEN": TOKEN}
    with Daprd(folder, *both, env=env) as dapr, Sidecar(folder, *both, env=env) as statecar:
        yield dapr, statecar


@pytest.fixture(scope="session")
def clients(runtimes):
    with contextlib.ExitStack() as stack:
        for runtime in runtimes:
            runtime.http.headers["dapr-api-token"] = TOKEN
        yield {
            transport: [stack.enter_context(contextlib.closing(api(each, token=TOKEN))) for each in runtimes]
            for transport, api in TRANSPORTS.items()
        }


@pytest.fixture
def sides(runtimes, clients, folder, redis_server):
    """Makes Dapr's side and Statecar's, each with a fresh key."""
    return lambda transport, store: [
        Side(runtime, api, store, uuid.uuid4().hex, redis_server.client, folder / "state.db")
        for runtime, api in zip(runtimes, clients[transport], strict=True)
    ]
