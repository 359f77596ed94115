"""The lock API of a running sidecar. What each store owes is in `statecar.testing.locks`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from statecar.errors import OutcomeUnknown, Overloaded, Unavailable
from statecar.service.updates import attempts, locks
from statecar.testing.harness import Harness, open_client
from statecar.testing.locks import Holder
from tests.support.daprd import Daprd, needs_daprd
from tests.support.processes import wait_until
from tests.support.proxy import FaultProxy
from tests.support.sidecar import component, write_manifests


def lock(server, store, resource, owner, **more):
    body = {"resourceId": resource, "lockOwner": owner, "expiryInSeconds": 600} | more
    return server.http.post(f"/v1.0-alpha1/lock/{store}", json=body)


def unlock(server, store, resource, owner):
    body = {"resourceId": resource, "lockOwner": owner}
    return server.http.post(f"/v1.0-alpha1/unlock/{store}", json=body).json()["status"]


def reason(reply):
    return reply.status_code, reply.json()["details"][0]["reason"]


def test_a_waiter_gets_the_lock_and_the_old_holder_cannot_write(shared_sidecar, key):
    def save(owner):
        guard = {"metadata.lockResourceId": key, "metadata.lockOwner": owner}
        return shared_sidecar.http.post(
            "/v1.0/state/redis", params=guard, json=[{"key": key, "value": owner}]
        )

    first = lock(shared_sidecar, "redis", key, "ann").json()["fencingToken"]
    assert lock(shared_sidecar, "redis", key, "bob", waitInSeconds=0.05).json() == {"success": False}
    assert save("ann").headers["etag"] == shared_sidecar.http.get(f"/v1.0/state/redis/{key}").headers["etag"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lock, shared_sidecar, "redis", key, "bob", waitInSeconds=60)
        assert unlock(shared_sidecar, "redis", key, "ann") == 0
        assert waiting.result().json()["fencingToken"] > first
    assert reason(save("ann")) == (412, "LOCK_NOT_HELD")
    assert save("bob").status_code == 204


def test_a_wait_ends_when_its_caller_leaves(start_sidecar):
    sidecar = start_sidecar(component("s", "state.in-memory"), flags=["--enable-api-logging"])
    lock(sidecar, "s", "r", "ann")
    body = {"resourceId": "r", "lockOwner": "bob", "expiryInSeconds": 600, "waitInSeconds": 60}
    with pytest.raises(httpx.ReadTimeout):
        sidecar.http.post("/v1.0-alpha1/lock/s", json=body, timeout=httpx.Timeout(60, read=0.3))
    wait_until(lambda: "lock/{store} 500" in sidecar.log)
    assert unlock(sidecar, "s", "r", "ann") == 0
    assert lock(sidecar, "s", "r", "cat").json()["success"]


async def test_waiters_are_limited(monkeypatch):
    monkeypatch.setattr(locks, "MAX_WAITERS", 1)
    async with open_client(Harness(type="state.in-memory"), "app") as client:
        holder = Holder(client, "ann")
        await holder.take()
        waits = [asyncio.create_task(holder.take(wait=60)) for _ in range(2)]
        (refused,), (waiting,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        assert isinstance(refused.exception(), Overloaded)
        await holder.release()
        assert await waiting


@pytest.mark.parametrize("store_type", ["state.redis", "lock.redis"])
async def test_no_lock_is_granted_without_a_quorum(shared_redis, key, monkeypatch, store_type):
    monkeypatch.setattr(attempts, "SETTLE_SECONDS", 0.2)
    harness = Harness(type=store_type, metadata={"redisHost": shared_redis.address, "strongReplicas": "1"})
    async with open_client(harness, key) as client:
        with pytest.raises((Unavailable, OutcomeUnknown), match="replica"):
            await Holder(client, "ann").take()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"resourceId": ""}, "resourceId"),
        ({"resourceId": "a||b"}, "||"),
        ({"lockOwner": ""}, "lockOwner"),
        ({"expiryInSeconds": 0}, "expiryInSeconds"),
        ({"expiryInSeconds": 1.5}, "expiryInSeconds"),
        ({"waitInSeconds": 61}, "limit of 60"),
        ({"waitSeconds": 5}, "waitInSeconds"),
    ],
)
def test_bad_input_is_refused(shared_sidecar, key, change, cause):
    reply = lock(shared_sidecar, "memory", key, "ann", **change)
    assert reply.status_code == 400
    assert cause in reply.json()["message"]


def test_protobufs_spellings_work_and_an_unknown_store_is_named(shared_sidecar, key):
    body = {"resource_id": key, "lock_owner": "ann", "expiry_in_seconds": "600"}
    assert shared_sidecar.http.post("/v1.0-alpha1/lock/memory", json=body).json()["success"]
    assert lock(shared_sidecar, "nowhere", key, "ann").json()["errorCode"] == "ERR_LOCK_STORE_NOT_FOUND"


def test_lock_redis_has_daprs_layout_and_may_share_a_state_stores_name(start_sidecar, shared_redis, key):
    redis, stored = shared_redis.client, f"lock||app||{key}"
    sidecar = start_sidecar(
        component("both", "state.in-memory"),
        component("both", "lock.redis", redisHost=shared_redis.address),
        component("named", "lock.redis", redisHost=shared_redis.address, keyPrefix="name"),
    )
    redis.set(stored, "daprd", ex=600)
    assert not lock(sidecar, "both", key, "ann").json()["success"]
    assert (unlock(sidecar, "both", key, "ann"), unlock(sidecar, "both", key, "daprd")) == (2, 0)
    assert lock(sidecar, "both", key, "ann").json()["fencingToken"]
    renewal = {"resourceId": key, "lockOwner": "ann", "expiryInSeconds": 6000}
    assert sidecar.http.post("/statecar/v1/both/renew", json=renewal).json() == {"status": 0}
    assert (redis.get(stored), redis.ttl(stored) > 600) == (b"ann", True)
    assert lock(sidecar, "named", key, "bob").json()["success"]
    assert redis.get(f"lock||named||{key}") == b"bob"

    item = [{"key": key, "value": 1}]
    assert sidecar.http.post("/v1.0/state/both", json=item).status_code == 204
    for reply in (sidecar.http.post("/v1.0/state/named", json=item), sidecar.http.get("/v1.0/state/named/k")):
        assert reason(reply) == (400, "NOT_SUPPORTED")
    listed = {
        (each["name"], each["type"]) for each in sidecar.http.get("/v1.0/metadata").json()["components"]
    }
    assert listed == {("both", "state.in-memory"), ("both", "lock.redis"), ("named", "lock.redis")}


@needs_daprd
def test_daprd_and_statecar_exclude_each_other(start_sidecar, shared_redis, tmp_path, key):
    manifest = component("locks", "lock.redis", redisHost=shared_redis.address)
    sidecar = start_sidecar(manifest)
    with Daprd(tmp_path, manifest) as daprd:
        for one, other in ((daprd, sidecar), (sidecar, daprd)):
            assert lock(one, "locks", key, "ann").json()["success"]
            assert not lock(other, "locks", key, "bob").json().get("success")
            assert (unlock(other, "locks", key, "bob"), unlock(other, "locks", key, "ann")) == (2, 0)


@pytest.mark.parametrize("store_type", ["state.redis", "lock.redis"])
def test_a_lost_reply_is_settled(start_sidecar, shared_redis, key, store_type):
    with FaultProxy(shared_redis.port) as proxy:
        sidecar = start_sidecar(component("s", store_type, redisHost=proxy.address))
        lock(sidecar, "s", f"{key}-loads-the-scripts", "ann")
        for lost_after in (b"absent", b"tokens-"):
            proxy.drop_next_reply(after=lost_after)
            assert lock(sidecar, "s", key, "ann").json()["success"]
            proxy.drop_next_reply(after=b"delete")
            assert (unlock(sidecar, "s", key, "ann"), unlock(sidecar, "s", key, "ann")) == (0, 1)


def test_a_configuration_can_deny_the_lock_api(start_sidecar, tmp_path):
    denied = [{"name": "lock", "version": "v1alpha1", "protocol": "http"}]
    manifest = {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Configuration",
        "spec": {"api": {"denied": denied}},
    }
    write_manifests(tmp_path / "config.yaml", manifest)
    sidecar = start_sidecar(component("s", "state.in-memory"), flags=["--config", tmp_path / "config.yaml"])
    assert reason(lock(sidecar, "s", "r", "ann")) == (404, "API_DENIED")
    assert sidecar.http.post("/statecar/v1/s/renew", json={}).status_code == 404
    assert unlock(sidecar, "s", "r", "ann") == 1


def test_a_lock_component_copied_from_a_state_component_takes_nothing_from_it(
    start_sidecar, shared_redis, key
):
    copied = {"actorStateStore": "true", "ttlInSeconds": "5"}
    sidecar = start_sidecar(
        component("s", "state.in-memory", **copied),
        component("l", "lock.redis", redisHost=shared_redis.address, primaryEncryptionKey="x", **copied),
        component("broken", "lock.redis", top={"scope": ["app"]}),
    )
    assert sidecar.http.get("/v1.0/actors/cart/1/state/k").status_code == 204
    assert lock(sidecar, "l", key, "ann").json()["success"]
    assert shared_redis.client.get(f"lock||app||{key}") == b"ann"
    assert sidecar.http.get("/v1.0/healthz").status_code == 204
