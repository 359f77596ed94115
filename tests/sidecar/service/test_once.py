"""Counters and idempotency keys, as an app sends them. `statecar.testing.updates` runs on each store."""

import contextlib

import pytest

from statecar.transport.grpc import messages_pb2 as pb
from tests.sidecar.moving import Moving, opened
from tests.support.api import BAD_INPUT, Item, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.daprd import needs_daprd
from tests.support.grpc_api import GrpcApi
from tests.support.processes import wait_until
from tests.support.proxy import FaultProxy
from tests.support.sidecar import component
from tests.support.watcher import Watcher

REUSED = (422, "FAILED_PRECONDITION"), "IDEMPOTENCY_KEY_REUSED"


def once(key):
    return {"Idempotency-Key": key}


def test_a_key_holds_on_each_protocol(api, key):
    metadata = {"idempotencyKey": key}
    api.put("redis", key, b"1", metadata=metadata, concurrency="first-write")
    api.put("redis", key, b"2")
    api.put("redis", key, b"1", metadata=metadata, concurrency="first-write")
    with refused(*REUSED):
        api.transact("redis", [Item(key, metadata=metadata)])
    assert api.value("redis", key) == b"2"
    with refused(BAD_INPUT, mentioning="write idempotencyKey"):
        api.put("redis", key, b"3", metadata={"idempotency_key": key})


def test_a_repeat_on_the_other_protocol_gets_the_first_reply(shared_sidecar, key):
    with contextlib.closing(GrpcApi(shared_sidecar)) as grpc:
        grpc.put("redis", key, b"1", metadata={"idempotencyKey": key})
        etag = grpc.get("redis", key).etag
        grpc.put("redis", key, b"2")
        again = shared_sidecar.http.post(
            "/v1.0/state/redis", headers=once(f'"{key}"'), json=[{"key": key, "value": 1}]
        )
        assert (again.status_code, again.headers["etag"], grpc.value("redis", key)) == (204, etag, b"2")


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_an_order_is_one_transaction_that_applies_once(shared_sidecar, key, store):
    http, item = shared_sidecar.http, f"{key}-item"
    etag = http.post(f"/v1.0/state/{store}", json=[{"key": f"{key}-prices", "value": 1}]).headers["etag"]
    http.post(f"/v1.0/state/{store}", json=[{"key": item, "value": {"stock": 1}}])

    def order(name):
        operations = [
            {"operation": "increment", "request": {"key": item, "path": "stock", "by": -1, "min": 0}},
            {"operation": "patch", "request": {"key": f"{key}-ann", "mergePatch": {"last": name}}},
            {"operation": "check", "request": {"key": f"{key}-prices", "etag": etag}},
            {"operation": "upsert", "request": {"key": f"{key}-{name}", "value": 1}},
        ]
        return http.post(
            f"/v1.0/state/{store}/transaction", headers=once(key + name), json={"operations": operations}
        )

    with Watcher(shared_sidecar, store, prefix=key) as watcher:
        for _ in range(2):
            assert [each.get("value") for each in order("o1").json()["results"]] == [
                0,
                {"last": "o1"},
                None,
                None,
            ]
        sold_out = order("o2")
        assert (sold_out.status_code, sold_out.json()["details"][0]["reason"]) == (422, "OUT_OF_BOUNDS")
        watcher.sees({f"{key}-prices": 1, item: {"stock": 0}, f"{key}-ann": {"last": "o1"}, f"{key}-o1": 1})


@pytest.mark.parametrize(
    ("operation", "request_fields", "cause"),
    [
        ("increment", {"minimum": 0}, "minimum"),
        ("increment", {"min": 2, "max": 1}, '"min" is above'),
        ("increment", {"min": "0"}, "JSON number"),
        *(("increment", {"path": path}, "dots") for path in ("/stock", "stock.", "a..b", " a", "items[0].n")),
        ("increment", {"createTtlInSeconds": 0}, "createTtlInSeconds"),
        ("patch", {}, "one of"),
        ("check", {}, "one of"),
        ("check", {"value": 1, "exists": True}, 'not "value"'),
        ("upsert", {"metadata": {"lockOwner": "ann"}}, "both lockResourceId"),
        ("upsert", {"metadata": {"idempotencyKey": "k" * 256}}, "255 bytes"),
    ],
)
def test_bad_input_is_refused(shared_sidecar, key, operation, request_fields, cause):
    body = {"operations": [{"operation": operation, "request": {"key": key, **request_fields}}]}
    reply = shared_sidecar.http.post("/v1.0/state/memory/transaction", json=body)
    assert reply.status_code == 400
    assert cause in reply.json()["message"]


def test_a_check_leaves_its_key_in_a_redis_index(start_sidecar, shared_redis, key):
    store = component("s", "state.redis", redisHost=shared_redis.address, indexes="n")
    http = start_sidecar(store, app_id=key).http
    http.post("/v1.0/state/s", json=[{"key": f"k{n}", "value": {"n": n}} for n in range(5)])

    def query():
        return http.post("/v1.0-alpha1/state/s/query", json={"filter": {"EQ": {"n": 1}}})

    wait_until(lambda: query().json()["metadata"]["keysRead"] == "1", what="the index")
    check = {"operation": "check", "request": {"key": "k1", "exists": True}}
    for operations in ([check], [check, {"operation": "delete", "request": {"key": "k2"}}]):
        assert http.post("/v1.0/state/s/transaction", json={"operations": operations}).status_code == 204
        assert [row["key"] for row in query().json()["results"]] == ["k1"]


def test_a_watch_shows_no_lock_or_receipt(start_sidecar, shared_redis, key):
    sidecar = start_sidecar(component("s", "state.redis", redisHost=shared_redis.address), app_id=key)
    with Watcher(sidecar, "s") as watcher:
        lock = {"resourceId": "r", "lockOwner": "ann", "expiryInSeconds": 600}
        assert sidecar.http.post("/v1.0-alpha1/lock/s", json=lock).json()["success"]
        sidecar.http.post("/statecar/v1/s/increment", json={"key": "n"}, headers=once("a"))
        sidecar.http.post("/v1.0/state/s", json=[{"key": "last", "value": 1}])
        watcher.sees({"n": 1, "last": 1})


def test_what_cannot_have_a_receipt_is_refused(shared_sidecar, key):
    http = shared_sidecar.http
    assert http.delete(f"/statecar/v1/memory/keys?prefix={key}", headers=once(key)).status_code == 400
    headers = once(key) | {"Content-Type": "application/merge-patch+json"}
    assert (
        http.patch(f"/v1.0/state/memory/{key}", headers=headers, json={"a": "x" * 300_000}).status_code == 413
    )
    assert http.get(f"/v1.0/state/memory/{key}", headers=once(key)).status_code == 204


def test_a_lost_reply_is_settled_and_the_receipt_expires(start_sidecar, shared_redis, key):
    with FaultProxy(shared_redis.port) as proxy:
        store = component("s", "state.redis", redisHost=proxy.address, idempotencyTtlInSeconds="500")
        http = start_sidecar(store, app_id=key).http
        http.post("/statecar/v1/s/increment", json={"key": "n"})
        proxy.drop_next_reply(after=b"absent")
        reply = http.post("/statecar/v1/s/increment", json={"key": "n"}, headers=once("a"))
        assert reply.json() == {"value": 2, "etag": http.get("/v1.0/state/s/n").headers["etag"]}
    (receipt,) = shared_redis.client.keys(f"{key}||*receipt*")
    assert 0 < shared_redis.client.ttl(receipt) <= 500


def test_reencrypt_covers_receipts(start_sidecar, shared_redis, tmp_path, capfdbinary):
    app = Moving(tmp_path, shared_redis, capfdbinary)
    sidecar = start_sidecar(component("s", "state.redis", redisHost=shared_redis.address), app_id=app.app)
    sidecar.http.post("/statecar/v1/s/increment", json={"key": "n"}, headers=once("a"))
    sidecar.stop()
    app.run("reencrypt", app.manifest(keys=["new"], readUnencrypted="true"))
    (receipt,) = app.redis.keys(f"{app.app}||*receipt*")
    assert b"etag" in opened(app.redis.hget(receipt, "data"), "new")


@pytest.mark.parametrize("headers", [once('""'), {"X-Idempotency-Key": "a"}, {"Idempotency_Key": "a"}])
def test_a_header_that_would_not_apply_is_refused(shared_sidecar, key, headers):
    reply = shared_sidecar.http.post("/statecar/v1/memory/increment", json={"key": key}, headers=headers)
    assert (reply.status_code, "Idempotency-Key" in reply.json()["message"]) == (400, True)


def test_a_guard_of_the_request_never_replaces_an_items(shared_sidecar, key):
    http, held = shared_sidecar.http, {"resourceId": key, "lockOwner": "ann", "expiryInSeconds": 600}
    assert http.post("/v1.0-alpha1/lock/memory", json=held).json()["success"]
    item = {"key": key, "value": 1, "metadata": {"lockResourceId": "lost", "lockOwner": "ann"}}
    guard = {"lockResourceId": key, "lockOwner": "ann"}
    in_url = {f"metadata.{name}": value for name, value in guard.items()}
    upsert = {"operation": "upsert", "request": item | {"metadata": guard}}
    keyed = [item | {"metadata": {"idempotencyKey": "own"}}]
    for reply in (
        http.post("/v1.0/state/memory", params=in_url, json=[item]),
        http.post(
            "/v1.0/state/memory/transaction", json={"metadata": item["metadata"], "operations": [upsert]}
        ),
        http.post("/v1.0/state/memory", headers=once("another"), json=keyed),
    ):
        assert (reply.status_code, "given twice" in reply.text) == (400, True)
    assert http.get(f"/v1.0/state/memory/{key}").status_code == 204
    assert http.post("/v1.0/state/memory", params=in_url, json=[upsert["request"]]).status_code == 204


def test_an_operation_cannot_take_away_its_transactions_guard_on_grpc(shared_sidecar, key):
    lost = {"lockResourceId": key, "lockOwner": "ann"}

    def transact(own):
        request = pb.ExecuteStateTransactionRequest(store_name="memory", metadata=lost)
        request.operations.add(operation_type="upsert", request=pb.StateItem(key=key, metadata=own))
        grpc.call("ExecuteStateTransaction", request)

    with contextlib.closing(GrpcApi(shared_sidecar)) as grpc:
        with refused(BAD_INPUT, mentioning="given twice"):
            transact({"lockOwner": "bob"})
        with refused((412, "FAILED_PRECONDITION"), "LOCK_NOT_HELD"):
            transact(dict.fromkeys(lost, ""))


@needs_daprd
def test_a_key_works_through_a_real_daprd(tmp_path):
    with DaprdWithStatecar(tmp_path, statecar_component("s", "state.in-memory")) as daprd:
        first = [{"key": "k", "value": 1, "metadata": {"idempotencyKey": "a"}}]
        for items in (first, [{"key": "k", "value": 2}], first):
            assert daprd.http.post("/v1.0/state/s", json=items).status_code == 204
        assert daprd.http.get("/v1.0/state/s/k").json() == 2
