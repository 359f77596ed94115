"""Edits to the folder, while a real sidecar serves."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from tests.sidecar.editing import EditedStore
from tests.sidecar.scraping import metric
from tests.support.api import BAD_INPUT, MISCONFIGURED, Item, refused
from tests.support.processes import free_port, wait_until
from tests.support.sidecar import Sidecar, component


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with Sidecar(tmp_path_factory.mktemp("reload"), component("bystander", "state.in-memory")) as sidecar:
        yield sidecar


@pytest.fixture
def store(sidecar, key):
    with EditedStore(sidecar, key) as store:
        yield store


def test_a_hundred_reloads_under_load_fail_no_request_and_leak_no_connection(sidecar, store, start_redis):
    redis = start_redis()
    names = [store.name, *(f"{store.name}-{number}" for number in range(9))]
    process, stop = psutil.Process(sidecar.process.pid), threading.Event()

    def edit(number):
        # A new timeout is a new setting, so each edit opens a new connection.
        settings = {"redisHost": redis.address, "keyPrefix": "name", "dialTimeout": f"{30 + number}s"}
        store.apply(*(component(name, "state.redis", readTimeout="30s", **settings) for name in names))
        wait_until(lambda: all(sidecar.health(name)["generation"] == number + 1 for name in names))

    def count_up(name):
        for count in itertools.count():
            etag = store.api.get(name, "count").etag
            store.api.put(name, "count", b"%d" % count, etag=etag, concurrency="first-write")
            if stop.is_set():
                break
        return count

    def links():
        return sum(each.raddr[1:] == (redis.port,) for each in process.net_connections())

    edit(0)
    before, opened = links(), redis.client.info("stats")["total_connections_received"]
    with ThreadPoolExecutor(len(names)) as pool:
        counts = pool.map(count_up, names)
        try:
            for number in range(1, 11):
                edit(number)
        finally:
            stop.set()
        assert [b"%d" % count for count in counts] == [store.api.value(name, "count") for name in names]
    assert sum(metric(sidecar, "statecar_reloads", component=name, success="true") for name in names) == 110
    assert redis.client.info("stats")["total_connections_received"] >= opened + 100
    wait_until(lambda: links() == before, what="the old connections being closed")
    store.path.unlink()
    wait_until(lambda: links() == 0, what="the last connections being closed")


def test_a_wrong_host_leaves_the_old_store_serving(store, shared_redis):
    store.define("state.redis", redisHost=shared_redis.address)
    health = store.define("state.redis", redisHost=f"127.0.0.1:{free_port()}")
    assert (health["healthy"], health["generation"], health["wantedGeneration"]) == (True, 1, 2)
    assert health["reason"] == "Unreachable"
    store.put(store.name, b"1")
    assert shared_redis.client.hget(f"app||{store.name}", "data") == b"1"
    assert "the last good definition serves" in store.sidecar.log
    assert store.define("state.redis", redisHost=shared_redis.address)["generation"] == 3
    wait_until(lambda: store.health()["error"] is None)


def test_an_edit_that_loads_moves_the_calls(store, shared_redis):
    for database in (0, 1):
        store.define("state.redis", redisHost=shared_redis.address, redisDB=database, leaveDataBehind="true")
        assert store.value(store.name) is None
        store.put(store.name, b"%d" % database)
    assert shared_redis.client.hget(f"app||{store.name}", "data") == b"0"


def test_no_bad_edit_takes_the_store_down(store):
    store.define("state.in-memory")
    store.put("k", b"1")
    good = store.path.read_text()
    for text, reason, cause in [
        (good.replace("state.in-memory", "stat.in-memory"), "UnknownType", "did you mean state.in-memory"),
        (good + "\tbroken: [", "InvalidManifest", f"{store.path}:9: not valid YAML: found a tab"),
        (good.replace("Component", "Componet"), "InvalidManifest", "write Component"),
        (f"{good}---\n{good}", "DuplicateName", f"{store.path}:1 and {store.path}:10"),
    ]:
        health = store.write(text)
        assert (health["generation"], health["reason"]) == (1, reason)
        assert cause in health["error"]
        store.put("k", store.value("k") + b"1")
    assert store.value("k") == b"11111"


def test_an_unchanged_store_is_not_reopened(sidecar, store):
    store.define("state.in-memory")
    store.put("k", b"1")
    with EditedStore(sidecar, f"{store.name}-marker") as marker:
        store.replace(f"# only a comment\n{store.path.read_text()}")
        marker.define("state.in-memory")
    assert (store.health()["generation"], store.value("k")) == (1, b"1")
    assert metric(sidecar, "statecar_reloads", component=store.name) == 1


def test_an_edit_of_a_common_setting_keeps_the_data_in_memory(store):
    store.define("state.in-memory")
    store.put("k", b"1")
    assert store.define("state.in-memory", ttlInSeconds="100")["generation"] == 2
    assert store.value("k") == b"1"


@pytest.mark.parametrize("change", ["deleted", "descoped"])
def test_a_removed_store_stops_serving(store, change):
    store.define("state.in-memory", top={"scopes": ["app"]})
    if change == "deleted":
        store.path.unlink()
    else:
        store.replace(yaml.safe_dump(component(store.name, "state.in-memory", top={"scopes": ["other"]})))
    store.wait_until_gone()
    with refused(BAD_INPUT, "DAPR_STATE_NOT_FOUND"):
        store.put("k", b"1")
    assert metric(store.sidecar, "statecar_store_removed", component=store.name) == 1


def test_a_folder_that_is_being_swapped_removes_nothing(sidecar, store):
    store.define("state.in-memory")
    store.put("k", b"1")
    away = sidecar.resources.with_name("away")
    try:
        with store.reloading() as health:
            sidecar.resources.rename(away)
    finally:
        away.rename(sidecar.resources)
    assert "No such file" in health["error"]
    wait_until(lambda: store.health()["error"] is None)
    assert store.value("k") == b"1"


def test_a_second_actor_store_leaves_the_first_serving(sidecar, store):
    with refused(MISCONFIGURED, "NO_ACTOR_STORE", "actorStateStore"):
        store.api.get_actor("Cart", "1", "k")
    store.define("state.in-memory", actorStateStore="true")
    store.api.transact_actor("Cart", "1", [Item("k", b"1")])
    with EditedStore(sidecar, "a-rival") as rival:
        rival.define("state.in-memory", actorStateStore="true")
        assert store.api.get_actor("Cart", "1", "k") == b"1"
        rival.put("k", b"2")
        assert f"actorStateStore is set on a-rival and {store.name}" in sidecar.log
