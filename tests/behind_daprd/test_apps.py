"""Dapr's Python quickstarts from the folder QUICKSTARTS, an actor, and the outbox."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support.api import INTERNAL, Item, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.daprd import Daprd, Placement, needs_daprd
from tests.support.install import once, run
from tests.support.processes import Server, free_port, is_listening, wait_until
from tests.support.sidecar import clean_environment, component

pytestmark = needs_daprd

_LIBRARIES = ["requests", "flask", "dapr==1.19.0", "fastapi", "uvicorn"]
# The apps run as they are, but for their pause of a second after each order.
_WITHOUT_PAUSES = "import runpy, time; time.sleep = lambda _: None; runpy.run_path('app.py')"


@pytest.fixture(scope="session")
def python():
    def build(folder):
        run(sys.executable, "-m", "venv", folder / "venv")
        run(folder / "venv/bin/pip", "install", "--no-compile", *_LIBRARIES)

    return once("dapr-quickstart-libraries-1", build) / "venv/bin/python"


@pytest.fixture
def quickstarts():
    return Path(os.environ.get("QUICKSTARTS") or pytest.skip("set QUICKSTARTS to a copy of dapr/quickstarts"))


@pytest.fixture
def read(quickstarts, redis_server):
    """A quickstart's manifest, on this test's Redis. A state Component gets the edit that adopts Statecar."""

    def read(path, adopt=True):
        manifest = yaml.safe_load(
            (quickstarts / path).read_text().replace("localhost:6379", redis_server.address)
        )
        if adopt and (spec := manifest["spec"]).get("type", "").startswith("state."):
            spec["metadata"].append({"name": "storeType", "value": spec["type"]})
            spec["type"] = "state.statecar"
        return manifest

    return read


def environment(daprd, **added):
    ports = {"DAPR_HTTP_PORT": str(daprd.port), "DAPR_GRPC_PORT": str(daprd.grpc_port)}
    return clean_environment(PYTHONDONTWRITEBYTECODE="1", NO_PROXY="*", no_proxy="*", **ports, **added)


def output_of(command, daprd, folder=None):
    return subprocess.run(
        command, cwd=folder, env=environment(daprd), capture_output=True, text=True, check=True, timeout=300
    ).stdout


@pytest.fixture
def start_server_app(tmp_path, stack):
    def start(command, port, manifests, app_id, flags=(), runtime=DaprdWithStatecar):
        assert not is_listening(port), f"the app needs port {port}"
        flags = ["--app-port", port, *flags]
        daprd = runtime(tmp_path, *manifests, app_id=app_id, flags=flags, names=tmp_path / "names.db")
        app = Server(command, port, tmp_path, env=environment(daprd, APP_PORT=str(port)))
        with ThreadPoolExecutor() as threads:  # each waits for the other
            return tuple(threads.map(stack.enter_context, (daprd, app)))

    return start


def test_the_state_quickstart(tmp_path, stack, python, quickstarts, read, http):
    manifests = [read(f"state_management/resources/{name}.yaml") for name in ("statestore", "resiliency")]
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, *manifests, app_id="order-processor"))
    folder = quickstarts / "state_management/python/http/order-processor"
    printed = output_of([python, "-c", _WITHOUT_PAUSES], daprd, folder)
    assert all(f"Getting Order: {{'orderId': '{number}'}}" in printed for number in range(1, 100))
    assert http(daprd.statecar).value("statestore", "99") == b'{"orderId":"99"}'


@pytest.mark.parametrize(
    ("name", "port", "line", "orders"),
    [
        ("pub_sub", None, "Subscriber received : {}", 9),
        ("service_invocation", 8001, 'Order received : {{"orderId": {}}}', 19),
    ],
)
def test_a_quickstart_of_two_apps(
    tmp_path, stack, python, quickstarts, read, start_server_app, http, name, port, line, orders
):
    """They use no state. Here they have a state Component, as `dapr init` gives every app one."""
    manifests = [read("state_management/resources/statestore.yaml"), read("pub_sub/components/pubsub.yaml")]
    folder = quickstarts / name / "python/http"
    command = [python, folder / "order-processor/app.py"]
    _, processor = start_server_app(command, port or free_port(), manifests, "order-processor")
    checkout = DaprdWithStatecar(tmp_path, *manifests, app_id="checkout", names=tmp_path / "names.db")
    output_of([python, "-c", _WITHOUT_PAUSES], stack.enter_context(checkout), folder / "checkout")
    wait_until(
        lambda: all(line.format(number + 1) in processor.log for number in range(orders)), what="delivery"
    )
    http(checkout).put("statestore", "k", b"1")
    assert http(checkout.statecar).value("statestore", "k") == b"1"


def test_an_actor_keeps_its_state_from_daprds_driver_to_statecar_and_back(
    tmp_path, stack, python, read, start_server_app, http
):
    """The actors quickstart is in C# only, so this is an app of our own, with that quickstart's Component."""
    placement = stack.enter_context(Placement(tmp_path))
    command = [python, Path(__file__).with_name("actor_app.py")]
    for count, runtime in enumerate([Daprd, DaprdWithStatecar, Daprd], 1):
        store = read("actors/resources/statestore.yaml", adopt=runtime is DaprdWithStatecar)
        daprd, app = start_server_app(command, free_port(), [store], "counter", placement.flags, runtime)
        wait_until(lambda daprd=daprd: daprd.http.get("/v1.0/metadata").json()["actorRuntime"]["hostReady"])
        assert output_of([*command, "first"], daprd).split()[-1] == str(count)
        if runtime is DaprdWithStatecar:
            assert http(daprd.statecar).get_actor("Counter", "first", "count") == b"2"
        daprd.stop()
        app.stop()


def test_an_outbox_transaction_stores_the_value_and_publishes_one_event(start_server_app, redis_server, http):
    address, redis = {"redisHost": redis_server.address}, redis_server.client
    outbox = {
        "outboxPublishPubsub": "events",
        "outboxPublishTopic": "orders",
    }
    manifests = (
        component("events", "pubsub.redis", **address),
        statecar_component("db", "state.redis", **address, **outbox),
    )
    port = free_port()  # daprd publishes only once an app is up
    any_app = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
    daprd, _ = start_server_app(any_app, port, manifests, "app")
    api, as_json = http(daprd), {"contentType": "application/json"}
    with refused(INTERNAL, mentioning="etag mismatch"):
        api.transact("db", [Item("order", b'{"n":0}', "7", metadata=as_json)])
    api.transact("db", [Item("order", b'{"n":1}', metadata=as_json)])
    assert http(daprd.statecar).value("db", "order") == b'{"n":1}'
    wait_until(lambda: redis.xlen("orders") and not redis.keys("outbox-*"), what="the marker's removal")
    assert [json.loads(fields[b"data"])["data"] for _, fields in redis.xrange("orders")] == [{"n": 1}]
    daprd.kill()  # it is still waiting for the failed transaction's marker
