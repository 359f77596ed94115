import shutil

import pytest

from tests.packaging.installation import ROOT, UV, Installation
from tests.support.install import run
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

TOKEN = "only-a-test"


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--out-dir", folder, shutil.copytree(ROOT / "clients/python", folder / "source"))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    return Installation(tmp_path_factory.mktemp("client") / "venv", wheel)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def sidecar(tmp_path_factory, redis_server):
    store = component("store", "state.redis", redisHost=redis_server.address)
    ordered = component("ordered", "state.in-memory")
    with Sidecar(
        tmp_path_factory.mktemp("sidecar"), store, ordered, env={"DAPR_API_TOKEN": TOKEN}
    ) as sidecar:
        yield sidecar
