"""Edits of a `lock.redis` Component, in the folder of a real sidecar."""

import pytest

from tests.support.processes import wait_until
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component


def locks(address, **more):
    return component("locks", "lock.redis", redisHost=address, **more)


def takes(sidecar, owner):
    lock = {"resourceId": "report", "lockOwner": owner, "expiryInSeconds": 3000}
    return sidecar.http.post("/v1.0-alpha1/lock/locks", json=lock).raise_for_status().json()["success"]


@pytest.fixture
def holding(tmp_path, shared_redis, key):
    with Sidecar(tmp_path, locks(shared_redis.address), app_id=key) as sidecar:
        assert takes(sidecar, "ann")
        yield sidecar


def test_another_place_is_held_through_a_restart_until_it_is_released(holding, shared_redis, key):
    for edit in ({"redisDB": "2"}, {"keyPrefix": key + "-new"}):
        assert "stop the holders" in holding.edit("locks", locks(shared_redis.address, **edit))["error"]
        assert not takes(holding, "bob")
    holding.stop()
    holding.start()
    assert not takes(holding, "bob")
    assert not holding.edit("locks", locks(shared_redis.address, **edit, leaveDataBehind="true"))["error"]
    assert takes(holding, "bob")


def test_a_state_component_of_the_same_name_is_no_edit_of_it(holding, shared_redis):
    assert not holding.edit(
        "locks",
        locks(shared_redis.address),
        component("locks", "state.redis", redisHost=shared_redis.address),
    )["error"]
    holding.http.post("/v1.0/state/locks", json=[{"key": "k", "value": 1}]).raise_for_status()
    assert not takes(holding, "bob")
    assert not holding.edit("locks", locks(shared_redis.address))["error"]
    assert not takes(holding, "bob")


def test_it_has_no_keys_to_list_query_or_delete(holding):
    for method, path, body in (
        ("GET", "/statecar/v1/locks/keys", None),
        ("DELETE", "/statecar/v1/locks/keys?prefix=r", None),
        ("POST", "/v1.0-alpha1/state/locks/query", {}),
    ):
        assert holding.http.request(method, path, json=body).status_code >= 400, path


@pytest.mark.parametrize("restarts", [False, True])
def test_a_promoted_replica_serves_at_once_though_the_old_server_is_down(tmp_path, key, restarts):
    with (
        RedisServer(tmp_path) as old,
        RedisServer(tmp_path, "--replicaof", "127.0.0.1", old.port) as new,
        Sidecar(tmp_path, locks(old.address), app_id=key) as sidecar,
    ):
        assert takes(sidecar, "ann")
        wait_until(lambda: new.client.dbsize() == old.client.dbsize(), what="the replica")
        new.client.replicaof("no", "one")
        old.stop()
        if restarts:
            sidecar.stop()
            sidecar.apply(locks(new.address))
            sidecar.start()
        else:
            sidecar.edit("locks", locks(new.address))
        assert sidecar.health("locks")["error"] is None
        assert not takes(sidecar, "bob")
