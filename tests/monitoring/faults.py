"""Three apps under traffic, and for each alert a real fault that it must report."""

import asyncio
import contextlib
import itertools
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

import grpc
import httpx

from tests.monitoring import chart
from tests.monitoring.cluster import App, app_pod
from tests.support.grpc_api import DAPR, GrpcApi
from tests.support.processes import wait_until
from tests.support.redis_server import RedisServer
from tests.support.sidecar import component

OWN_REDIS = ("down", "full", "slow")
SHOP_STORES = (*OWN_REDIS, "calm", "crowded", "edited", "lost", "moving", "target", "unused")


@contextlib.contextmanager
def repeating(action, pause=0.2):
    stopping = threading.Event()

    def repeat():
        while not stopping.wait(pause):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


class Fleet:
    """Each fault has a store of its own. `calm` stays well, and so does the bank's store named `down`."""

    def __init__(self, stack, folder, api, operator, daprd_port):
        self.api, self.operator = api, operator
        self.redis = {name: stack.enter_context(RedisServer(folder)) for name in (*OWN_REDIS, "shared")}
        for name in SHOP_STORES:
            self.apply(name)
        self.apply("calm", indexes="total")
        self.apply("down", "bank", "ledger")
        self.apply("indexed", "bank", "ledger")
        self.apply("idle", "shop", "nightly")
        self.apply("cache", "shop", "search")
        self.orders = App(folder, api, operator, "shop", "orders")
        self.search = App(folder, api, operator, "shop", "search")
        self.ledger = App(folder, api, operator, "bank", "ledger", daprd_port=daprd_port)
        self.apps = {app.app_id: stack.enter_context(app) for app in (self.orders, self.search, self.ledger)}
        for name in (*OWN_REDIS, "edited", "moving"):
            stack.enter_context(repeating(lambda name=name: save(self.orders, name)))
        wait_until(lambda: save(self.orders, "lost").is_success, 120)
        stack.enter_context(repeating(lambda: save(self.ledger, "down")))
        stack.enter_context(repeating(self._harmless_trouble, pause=0))

    def apply(self, name, namespace="shop", app_id="orders", **metadata):
        redis = self.redis[name if name in OWN_REDIS and namespace == "shop" else "shared"]
        metadata = {"redisHost": redis.address, "keyPrefix": f"{namespace}-{name}"} | metadata
        manifest = component(name, "state.redis", top={"scopes": [app_id]}, **metadata)
        self.api.put("components", manifest, namespace)

    def _harmless_trouble(self):
        """What must show on a dashboard, and wake nobody."""
        http = self.orders.http
        save(self.orders, "calm")
        save(self.orders, "calm", etag="1")
        save(self.orders, "calm", key="k" * 5000)
        http.post("/v1.0-alpha1/state/calm/query", json={"filter": {"EQ": {"unindexed": 1}}})
        end_a_call_before_it_names_its_store(self.orders)
        # After the first time it waits for the lock: a slow call that succeeds.
        lock = {"resourceId": "report", "expiryInSeconds": 600, "waitInSeconds": 2}
        http.post("/v1.0-alpha1/lock/calm", json=lock | {"lockOwner": f"owner-{next(_owners)}"})
        with contextlib.suppress(httpx.TransportError, OSError):  # the operator may be down
            self.operator.admit("shop", app_pod("not.an.id", {}))
            asyncio.run(self.operator.call_with_an_expired_token())


_owners = itertools.count()


def save(app, store, **item):
    return app.http.post(f"/v1.0/state/{store}", json=[{"key": "order", "value": {"total": 1}} | item])


def end_a_call_before_it_names_its_store(app):
    ended = threading.Event()
    with contextlib.closing(GrpcApi(app)) as api, contextlib.suppress(grpc.RpcError):
        api.channel.stream_unary(DAPR + "GetState")(iter(ended.wait, True), timeout=0.2)
    ended.set()


@dataclass(frozen=True)
class Fault:
    cause: Callable
    """Of a fleet, a context in which the fault lasts."""
    teams: tuple[dict, ...]
    """The labels of each alert that must fire, but for its name and severity."""


FAULTS = {}


def fires(alert, *teams):
    def register(cause):
        FAULTS[alert] = Fault(contextlib.contextmanager(cause), teams)

    return register


def orders(store):
    return {"namespace": "shop", "app_id": "orders", "component": store}


@fires("StatecarStoreDown", orders("down"))
def redis_stops(fleet):
    fleet.redis["down"].kill()
    yield
    fleet.redis["down"].start()


@fires("StatecarCallsFailing", orders("full"))
def redis_is_full(fleet):
    fleet.redis["full"].client.config_set("maxmemory", 1)
    yield
    fleet.redis["full"].client.config_set("maxmemory", 0)


@fires(
    "StatecarNoSuchStore",
    {"namespace": "bank", "app_id": "ledger"},
    {"namespace": "shop", "app_id": "orders"},
    orders("lost"),
)
def apps_call_a_misspelt_store_a_misspelt_lock_store_and_a_deleted_store(fleet):
    """The other fault of `lost` deletes it."""

    def call():
        save(fleet.ledger, "indxed")
        fleet.orders.http.post("/v1.0-alpha1/unlock/clam", json={"resourceId": "r", "lockOwner": "o"})
        save(fleet.orders, "lost")

    with repeating(call):
        yield


@fires("StatecarCallsSlow", orders("slow"))
def redis_stalls_often(fleet):
    # Each pause waits for the one before to end.
    with repeating(lambda: fleet.redis["slow"].client.client_pause(1400), pause=0.05):
        yield


@fires("StatecarOverloaded", orders("crowded") | {"pod": "orders-0"})
def the_app_leaks_watches_and_stalls_an_upload(fleet):
    with contextlib.ExitStack() as leaked:

        def send(line, header="Accept: */*"):
            link = leaked.enter_context(socket.create_connection(("127.0.0.1", fleet.orders.port)))
            link.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode())
            return link

        def watch():
            return send("GET /statecar/v1/crowded/watch").recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"

        send("POST /v1.0/state/crowded", "Content-Length: 1000000").sendall(b" " * 100_000)
        while watch():
            pass
        with repeating(watch):
            yield


@fires("StatecarSidecarDown", {"namespace": "shop", "app_id": "search", "pod": "search-0"})
def a_sidecar_dies(fleet):
    fleet.search.kill()
    yield
    fleet.search.start()


@fires("StatecarEditNotApplied", orders("edited"), {"namespace": "shop", "component": "idle"})
def edits_lack_the_host(fleet):
    fleet.apply("edited", redisHost="")
    fleet.apply("idle", "shop", "nightly", redisHost="")
    yield
    fleet.apply("edited")
    fleet.apply("idle", "shop", "nightly")


@fires("StatecarStoreLost", orders("lost"))
def components_are_deleted(fleet):
    """The app has never called `unused`, as after a rename."""
    fleet.api.remove("components", "unused")
    fleet.api.remove("components", "lost")
    yield
    fleet.apply("lost")


@fires("StatecarMoveBlocked", orders("moving"))
def the_target_has_other_data(fleet):
    save(fleet.orders, "target", key="stray").raise_for_status()
    fleet.apply("moving", moveTo="target")
    yield
    fleet.orders.http.delete("/v1.0/state/target/stray").raise_for_status()


@fires("StatecarIndexBlocked", {"namespace": "bank", "app_id": "ledger", "component": "indexed"})
def daprds_own_driver_writes_the_keys(fleet):
    """The Component's type is not `state.statecar`."""
    fleet.apply("indexed", "bank", "ledger", indexes="total")
    yield
    fleet.apply("indexed", "bank", "ledger")


@fires("StatecarCertificateExpiring", {"namespace": chart.HOME})
def nobody_renews_the_certificate(fleet):
    fleet.operator.give_certificate(days_old=85, days_left=5)
    yield
    fleet.operator.give_certificate(days_old=700, days_left=30)


@fires("StatecarOperatorDown", {})
def the_operator_stops(fleet):
    fleet.operator.stop()
    yield
    fleet.operator.start()
