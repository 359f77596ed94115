"""The socket, called as daprd calls it. tests/behind_daprd/ has a real daprd."""

import contextlib
import json
import queue
import stat
import subprocess
import sys
import time
import uuid

import grpc
import pytest

from statecar.pluggable import messages_pb2 as pb
from tests.support.api import (
    BAD_INPUT,
    CONFLICT,
    MISCONFIGURED,
    TOO_LARGE,
    UNAVAILABLE,
    HttpApi,
    Item,
    refused,
)
from tests.support.behind_daprd import PACKAGE, SidecarBehindDaprd, SocketApi, statecar_component
from tests.support.processes import free_port
from tests.support.sidecar import clean_environment, write_manifests

OUTBOX = {"outboxPublishPubsub": "events", "outboxPublishTopic": "orders"}
PREFIXES = {"appid": "app||", "none": "", "name": "name||", "namespace": "shop.app||", "Team": "team||"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, shared_redis):
    def redis(name, **metadata):
        return statecar_component(name, "state.redis", redisHost=shared_redis.address, **metadata)

    with SidecarBehindDaprd(
        tmp_path_factory.mktemp("pluggable"),
        redis("redis", actorStateStore="true"),
        *(redis(strategy.lower(), keyPrefix=strategy) for strategy in PREFIXES),
        redis("outbox", **OUTBOX),
        statecar_component("bare-outbox", "state.in-memory", keyPrefix="none", **OUTBOX),
        statecar_component("memory", "state.in-memory"),
        statecar_component("broken", "state.redis"),
        statecar_component("down", "state.redis", redisHost=f"127.0.0.1:{free_port()}"),
        env={"NAMESPACE": "shop"},
    ) as sidecar:
        yield sidecar


@pytest.fixture
def daprd(sidecar):
    with contextlib.closing(SocketApi(sidecar)) as api:
        yield api


@pytest.fixture
def own(sidecar):
    with contextlib.closing(HttpApi(sidecar)) as api:
        yield api


def test_reflection_answers_each_message_while_the_stream_is_open(daprd):
    requests = queue.Queue()
    replies = daprd.reflect(iter(requests.get, None))
    requests.put(pb.ServerReflectionRequest(list_services="*"))
    assert f"{PACKAGE}.StateStore" in [each.name for each in next(replies).list_services_response.service]
    requests.put(pb.ServerReflectionRequest(file_by_filename="state.proto"))
    assert next(replies).error_response.error_code == 12
    requests.put(None)
    assert list(replies) == []


def test_an_endless_reflection_stream_is_refused(daprd):
    with pytest.raises(grpc.RpcError, match="size limit"):
        list(daprd.reflect(iter([pb.ServerReflectionRequest(host="x" * 1000)] * 20)))


@pytest.mark.parametrize(
    ("store", "status", "reason"),
    [
        ("broken", MISCONFIGURED, "STORE_MISCONFIGURED"),
        ("down", UNAVAILABLE, "STORE_UNAVAILABLE"),
        ("unknown", BAD_INPUT, "DAPR_STATE_NOT_FOUND"),
    ],
)
def test_daprd_starts_whatever_the_store_and_learns_why_from_a_call(daprd, store, status, reason):
    daprd.init(store, primaryEncryptionKey="")
    daprd.call(store, "Ping", pb.Empty())
    features = daprd.call(store, "Features", pb.Empty(), pb.FeaturesResponse).features
    assert set(features) == {"ETAG", "TRANSACTIONAL", "TTL", "QUERY_API"}
    assert daprd.call(store, "MultiMaxSize", pb.Empty(), pb.MultiMaxSizeResponse).max_size < 0
    with refused(status, reason, reason):
        daprd.get(store, "app||k")


@pytest.mark.parametrize(("strategy", "prefix"), PREFIXES.items())
def test_a_key_is_stored_as_sent_and_the_own_routes_see_it(daprd, own, shared_redis, key, strategy, prefix):
    store = strategy.lower()
    daprd.put(store, prefix + key, b'{"n":1}')
    assert shared_redis.client.hget(prefix + key, "data") == b'{"n":1}'
    assert own.get(store, key) == daprd.get(store, prefix + key)
    own.delete(store, Item(key))
    assert daprd.value(store, prefix + key) is None


@pytest.mark.parametrize(
    ("store", "sent"),
    [
        ("redis", "other||{}"),
        ("redis", "{}"),
        ("redis", "other||cart||1||{}"),
        ("redis", "app||||statecar-keyspace"),
        ("none", "app||{}"),
        ("appid", "app||cart||1||{}"),
    ],
)
def test_a_key_from_another_place_is_refused(daprd, shared_redis, key, store, sent):
    sent = sent.format(key)
    for call in (
        lambda: daprd.put(store, sent, b"1"),
        lambda: daprd.get(store, sent),
        lambda: daprd.get_bulk(store, [sent]),
        lambda: daprd.delete(store, Item(sent)),
        lambda: daprd.transact(store, [Item(sent, b"1")]),
    ):
        with refused(MISCONFIGURED, "DAPRD_OUT_OF_STEP", "restart daprd"):
            call()
    assert shared_redis.client.keys(f"*{key}") == []


def test_etags_and_first_write(daprd, key):
    sent = f"app||{key}"
    daprd.put("redis", sent, b"1", concurrency="first-write", consistency="strong")
    stale = daprd.get("redis", sent, "strong").etag
    daprd.put("redis", sent, b"2", etag=stale)
    for call in (
        lambda: daprd.put("redis", sent, b"3", concurrency="first-write"),
        lambda: daprd.put("redis", sent, b"3", etag=stale),
        lambda: daprd.put("redis", sent, b"3", etag=stale, concurrency="last-write"),  # as the Go SDK sends
        lambda: daprd.delete("redis", Item(sent, etag=stale)),
        lambda: daprd.delete_bulk("redis", [Item(sent, etag=stale), Item(sent + "2")]),
        lambda: daprd.transact("redis", [Item(sent + "2", b"3"), Item(sent, b"3", stale)]),
    ):
        with refused(CONFLICT, mentioning=key):
            call()
    assert [each.value for each in daprd.get_bulk("redis", [sent, sent + "2"])] == [b"2", None]


def test_a_conflict_on_many_keys_keeps_its_status(daprd, key):
    with refused(CONFLICT):
        daprd.save("redis", [Item(f"app||{key}-{n}", b"1", "7") for n in range(500)])


def test_expiry_from_an_item_or_its_transaction(daprd, key):
    one, two = f"app||{key}", f"app||{key}2"
    daprd.put("redis", one, b"1", metadata={"ttlInSeconds": "500"})
    daprd.transact("redis", [Item(two, b"2")], {"ttlInSeconds": "500"})
    found = [daprd.get("redis", one), *daprd.get_bulk("redis", [one, two])]
    assert all(each.metadata["ttlExpireTime"].endswith("Z") for each in found)
    with refused(BAD_INPUT, mentioning="ttlInSeconds"):
        daprd.put("redis", one, b"1", metadata={"ttl": "5"})


def test_actor_and_workflow_state(daprd, own, shared_redis, key):
    keys = [f"app||cart||{key}||a||b", f"app||dapr.internal.default.app.workflow||{key}||history-000000"]
    for sent in keys:
        daprd.transact("redis", [Item(sent, b'"x"')], {"partitionKey": sent.rpartition("||")[0]})
        assert shared_redis.client.hget(sent, "data") == daprd.value("redis", sent) == b'"x"'
    assert [each.value for each in daprd.get_bulk("redis", keys)] == [b'"x"'] * 2
    assert own.get_actor("cart", key, "a||b") == b'"x"'


@pytest.mark.parametrize(("store", "prefix"), [("outbox", "app||"), ("bare-outbox", "")])
def test_an_outbox_marker_is_part_of_its_transaction_and_hidden(daprd, own, sidecar, key, store, prefix):
    marker = Item(f"outbox-{uuid.uuid4()}", b'"0"')
    with refused(CONFLICT):
        daprd.transact(store, [Item(prefix + key, b"1", "7"), marker])
    asked = time.monotonic()
    assert daprd.value(store, marker.key) is None
    assert time.monotonic() - asked > 0.4  # daprd would ask again at once
    daprd.transact(store, [Item(prefix + key, b"1"), marker])
    assert (own.value(store, key), daprd.value(store, marker.key)) == (b"1", b'"0"')
    listed = sidecar.http.get(f"/statecar/v1/{store}/keys").text
    assert key in listed
    assert "outbox-" not in listed
    daprd.delete(store, Item(marker.key))
    assert daprd.value(store, marker.key) is None


def test_a_marker_lies_where_daprds_own_driver_looks(daprd, shared_redis, key):
    marker = Item(f"outbox-{uuid.uuid4()}", b'"0"')
    daprd.transact("outbox", [Item(f"app||{key}", b"1"), marker])
    assert shared_redis.client.hget(marker.key, "data") == b'"0"'


def test_a_transaction_that_nothing_would_publish_is_refused(daprd, own, key):
    with refused(BAD_INPUT, "NOT_SUPPORTED", "outbox"):
        own.transact("outbox", [Item(key, b"1")])
    with refused(BAD_INPUT, "NOT_SUPPORTED", "outbox"):
        daprd.transact("outbox", [Item(f"app||{key}", b"1")])
    daprd.transact("outbox", [Item(f"app||{key}")])  # a delete is never published


def test_a_query_is_filtered_sorted_and_paged(daprd, key):
    daprd.save(
        "memory", [Item(f"app||{key}-{n}", json.dumps({"of": key, "n": n}).encode()) for n in range(5)]
    )
    parts = [{"EQ": {"of": key}}, {"GT": {"n": 0}}]
    query = pb.Query(filter={"AND": {"value": json.dumps(parts).encode()}}, pagination={"limit": 3})
    query.sort.add(key="n", order="DESC")
    first = daprd.call("memory", "Query", pb.QueryRequest(query=query), pb.QueryResponse)
    query.pagination.token = first.token
    last = daprd.call("memory", "Query", pb.QueryRequest(query=query), pb.QueryResponse)
    assert [item.key for item in (*first.items, *last.items)] == [f"{key}-{n}" for n in (4, 3, 2, 1)]
    assert (first.items[0].etag.value, last.token) == (daprd.get("memory", f"app||{key}-4").etag, "")
    assert len(daprd.call("memory", "Query", pb.QueryRequest(), pb.QueryResponse).items) >= 5
    with refused(BAD_INPUT, "NOT_SUPPORTED", "own port"):
        daprd.call("redis", "Query", pb.QueryRequest(metadata={"actorType": "cart"}))


def test_only_what_daprd_can_read_back_is_saved(daprd, key):
    keys, value = [f"app||{key}", f"app||{key}2"], b"x" * 3 * 2**20
    daprd.save("redis", [Item(sent, value) for sent in keys])
    assert daprd.value("redis", keys[1]) == value
    with refused(TOO_LARGE, mentioning="ask for fewer"):
        daprd.get_bulk("redis", keys)
    with refused(TOO_LARGE, mentioning="daprd can read back"):
        daprd.put("redis", keys[0], b"x" * 4 * 2**20)
    with refused(TOO_LARGE, mentioning="max-body-size"):
        daprd.save("redis", [Item(keys[0], value)] * 3)
    with refused(BAD_INPUT, mentioning="10000 items"):
        daprd.get_bulk("redis", keys * 5001)
    daprd.delete_bulk("redis", [Item(sent) for sent in keys])


def test_any_user_may_use_the_socket(sidecar):
    assert stat.S_IMODE(sidecar.socket.stat().st_mode) == 0o666
    assert stat.S_IMODE(sidecar.socket.parent.stat().st_mode) == 0o755


def test_a_held_prefix_edit_and_a_kill_leave_the_data_served(tmp_path, stack):
    def store(**metadata):
        return statecar_component("db", "state.sqlite", connectionString=str(tmp_path / "db"), **metadata)

    sidecar = stack.enter_context(SidecarBehindDaprd(tmp_path, store(), env={"DAPR_API_TOKEN": "secret"}))
    sidecar.http.headers["dapr-api-token"] = "secret"
    assert stat.S_IMODE(sidecar.socket.stat().st_mode) == 0o660  # it takes no token
    daprd = stack.enter_context(contextlib.closing(SocketApi(sidecar)))
    daprd.put("db", "app||k", b"1")
    sidecar.kill()
    assert sidecar.socket.is_socket()
    sidecar.start()
    assert "leaveDataBehind" in str(sidecar.edit("db", store(keyPrefix="typo"))["error"])
    assert daprd.value("db", "typo||k") == daprd.value("db", "app||k") == b"1"
    sidecar.stop()
    assert not sidecar.socket.exists()


def test_a_child_keeps_daprds_addresses(tmp_path, sidecar):
    """The second run finds the socket of the module's sidecar in use."""
    command = [sys.executable, "-m", "statecar", "run", "--behind-dapr", "-H", "0", "-G", "0", "-M", "0"]
    command += ["--resources-path", tmp_path, "--", "env"]

    def run(folder):
        environment = clean_environment(DAPR_HTTP_PORT="1", DAPR_COMPONENTS_SOCKETS_FOLDER=str(folder))
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout

    printed = run(sidecar.socket.parent / "other")
    assert "\nDAPR_HTTP_PORT=1\n" in printed
    assert "\nSTATECAR_HTTP_PORT=" in printed
    assert "another process is serving it" in run(sidecar.socket.parent)


@pytest.mark.parametrize("has_middleware", [False, True])
def test_daprds_own_configuration_file_is_taken(tmp_path, stack, has_middleware):
    spec = {"features": [{"name": "HotReload", "enabled": False}]}
    if has_middleware:
        spec["httpPipeline"] = {"handlers": [{"name": "login", "type": "middleware.http.bearer"}]}
    write_manifests(path := tmp_path / "config.yaml", {"kind": "Configuration", "spec": spec})
    store = statecar_component("db", "state.in-memory")
    sidecar = SidecarBehindDaprd(tmp_path, store, flags=["--config", path])
    stack.enter_context(sidecar)
    daprd = stack.enter_context(contextlib.closing(SocketApi(sidecar)))
    daprd.put("db", "app||k", b"1")
    assert daprd.value("db", "app||k") == b"1"
    reply = sidecar.http.get("/v1.0/state/db/k")
    assert "call through daprd" in reply.text if has_middleware else reply.text == "1"
