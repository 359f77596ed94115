"""The log of slow calls, from a real sidecar on a real Redis. Only lower bounds on time are asserted."""

import contextlib
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from statecar.telemetry.log_limit import LINES_PER_WINDOW
from statecar.transport.grpc import messages_pb2 as pb
from tests.sidecar.collector import http_collector
from tests.sidecar.scraping import metric
from tests.support.api import CONFLICT, INTERNAL, UNAVAILABLE, ApiError, HttpApi, Item, refused
from tests.support.behind_daprd import SidecarBehindDaprd, SocketApi
from tests.support.grpc_api import GrpcApi
from tests.support.processes import wait_until
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component, on_both_servers

TRACE = "0af7651916cd43dd8448eb211c80319c"
TRACEPARENT = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
SECRET = "nobody-may-see-this"
THRESHOLD_MS = 100
PAUSE_MS = 250
STORES = ("http", "grpc", "socket", "query", "update", "left", "deadline", "room", "frozen")
"""One for each test, as the log's limit is for each store."""
EVERY_CALL = {"STATECAR_SLOW_CALL_THRESHOLD": "1ns"}
MEMORY = component("memory", "state.in-memory")


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, redis):
    stores = [
        component(name, "state.redis", redisHost=redis.address, redisDB=str(number), readTimeout="1m")
        for number, name in enumerate(STORES)
    ]
    flags = ["--log-as-json", "--slow-call-threshold", f"{THRESHOLD_MS}ms"]
    with SidecarBehindDaprd(tmp_path_factory.mktemp("slow"), *stores, flags=flags) as sidecar:
        yield sidecar
    assert SECRET not in sidecar.log


def logged(sidecar, msg="slow call", **fields):
    records = map(json.loads, sidecar.log.split("\n")[:-1])
    return [record for record in records if ({"msg": msg} | fields).items() <= record.items()]


def logged_when_paused(sidecar, redis, call, **fields):
    """Tries again if the machine was so busy that the pause had ended before the call began."""

    def attempt():
        redis.client.client_pause(PAUSE_MS)
        call()
        return [line for line in logged(sidecar, **fields) if line["database_ms"] > THRESHOLD_MS]

    return wait_until(attempt, what=f"a slow call with {fields}")[0]


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("store", ["http", "grpc", "socket"])
def test_a_slow_database_is_named_once_for_the_whole_request(sidecar, redis, stack, store):
    client = {"http": HttpApi, "grpc": GrpcApi, "socket": SocketApi}[store]
    api = stack.enter_context(contextlib.closing(client(sidecar)))
    keys = [f"{'app||' if store == 'socket' else ''}{SECRET}-{number}" for number in range(30)]
    items = [Item(key, json.dumps(SECRET).encode()) for key in keys]
    if store == "socket":
        api.start(store)
    for operation, keys_read, call in (
        ("set", 0, lambda: api.save(store, items)),
        ("get", 1, lambda: api.get(store, keys[0])),
        ("bulk_get", 30, lambda: api.get_bulk(store, keys)),
    ):
        line = logged_when_paused(sidecar, redis, call, store=store, operation=operation)
        assert (line["level"], line["outcome"], line["keys_read"]) == ("warning", "OK", keys_read)
        assert (line["room_ms"], line["retry_ms"], line["retries"]) == (0, 0, 0)
        assert line["total_ms"] >= line["database_ms"]
    assert metric(sidecar, "statecar_slow_calls", component=store) == len(logged(sidecar, store=store))


def test_a_query_gives_the_keys_that_it_read_and_the_callers_trace(sidecar, redis):
    items = [{"key": f"{SECRET}-{number}", "value": {"n": number}} for number in range(40)]
    sidecar.http.post("/v1.0/state/query", json=items).raise_for_status()

    def ask():
        query = {"filter": {"EQ": {"n": SECRET}}}
        sidecar.http.post("/v1.0-alpha1/state/query/query", json=query, headers=TRACEPARENT)

    line = logged_when_paused(sidecar, redis, ask, store="query", operation="query")
    assert (line["keys_read"], line["trace_id"]) == (40, TRACE)


def test_updates_of_one_key_show_their_wait_for_each_other(sidecar, redis):
    def increment(_):
        sidecar.http.post("/statecar/v1/update/increment", json={"key": SECRET, "by": 1}).raise_for_status()

    def contend():
        redis.client.client_pause(PAUSE_MS)
        list(pool.map(increment, range(2)))
        return [
            each for each in logged(sidecar, store="update") if each.get("contention_ms", 0) > THRESHOLD_MS
        ]

    with ThreadPoolExecutor(2) as pool:
        line = wait_until(contend)[0]
    assert (line["api"], line["keys_read"]) == ("POST /statecar/v1/{store}/increment", 1)


def test_a_call_whose_caller_gave_up_is_logged_and_not_blamed_on_the_caller(sidecar, redis, stack):
    api = stack.enter_context(contextlib.closing(GrpcApi(sidecar)))

    def give_up():
        with pytest.raises(httpx.TimeoutException):
            sidecar.http.get(f"/v1.0/state/left/{SECRET}", timeout=0.3)
        request = pb.GetStateRequest(store_name="deadline", key=SECRET)
        with pytest.raises(ApiError):
            api.call("GetState", request, headers=TRACEPARENT, timeout=0.3)
        return logged(sidecar, store="left") and logged(sidecar, store="deadline")

    with frozen(redis):
        line = wait_until(give_up)[0]
    assert (line["outcome"] in ("DEADLINE_EXCEEDED", "CALLER_LEFT"), line["trace_id"]) == (True, TRACE)
    assert logged(sidecar, store="left")[0]["outcome"] == "CALLER_LEFT"
    for store in ("left", "deadline"):
        assert metric(sidecar, "statecar_errors", component=store, fault="timeout") >= 1


def begin_upload(sidecar, store, size):
    """Sends only the head of a save."""
    connection = socket.create_connection(("127.0.0.1", sidecar.port), timeout=60)
    head = f"POST /v1.0/state/{store} HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n"
    connection.sendall(f"{head}content-length: {size}\r\n\r\n".encode())
    return connection


def test_a_wait_for_room_and_a_slow_upload_are_told_from_the_database(sidecar):
    def share(name):
        return metric(sidecar, f"statecar_memory_share_{name}", component="room", use="body")

    def attempt():
        with contextlib.ExitStack() as connections:
            holders = [begin_upload(sidecar, "room", 3 * 2**20) for _ in range(2)]
            for holder in holders:
                assert b" 100 " in connections.enter_context(holder).recv(100)
            connections.enter_context(begin_upload(sidecar, "room", 3 * 2**20))
            time.sleep(2 * THRESHOLD_MS / 1000)
            seen = share("waiting") == metric(sidecar, "statecar_memory_budget_waiting") == 1
            assert 6 * 2**20 == share("bytes") < share("limit_bytes")
            assert metric(sidecar, "statecar_memory_budget_bytes") >= share("bytes")
        wait_until(lambda: not share("bytes"))
        return seen and [line for line in logged(sidecar, store="room") if line["room_ms"] > THRESHOLD_MS]

    wait_until(attempt)
    assert any(line.get("body_ms", 0) > THRESHOLD_MS for line in logged(sidecar, store="room"))
    for line in logged(sidecar, store="room"):
        parts = [value for name, value in line.items() if name.endswith("_ms") and name != "total_ms"]
        assert sum(parts) == pytest.approx(line["total_ms"], abs=len(parts))


def test_a_frozen_sidecar_does_not_blame_the_database(sidecar, redis):
    def attempt():
        with frozen(redis):
            call = pool.submit(sidecar.http.get, "/v1.0/state/frozen/k")
            time.sleep(0.1)
            with frozen(sidecar):
                time.sleep(0.8)
        call.result()
        return [line for line in logged(sidecar, store="frozen") if line.get("lag_ms", 0) >= 500]

    with ThreadPoolExecutor(1) as pool:
        line = wait_until(attempt)[0]
    assert line["database_ms"] <= line["total_ms"] - 499


def test_the_wait_after_a_database_has_lost_the_record_of_a_key_is_not_the_databases(
    start_sidecar, start_redis
):
    redis = start_redis()
    key, top = {"secretKeyRef": {"name": "KEY"}}, {"auth": {"secretStore": "env"}}
    store = component("s", "state.redis", top=top, redisHost=redis.address, primaryEncryptionKey=key)
    secrets = component("env", "secretstores.local.env")
    sidecar = start_sidecar(secrets, store, flags=["--log-as-json"], env={"KEY": "00" * 16})

    def save():
        redis.client.flushall()
        sidecar.http.post("/v1.0/state/s", json=[{"key": "k", "value": 1}]).raise_for_status()
        return [line for line in logged(sidecar) if line.get("new_key_ms", 0) > line["database_ms"]]

    wait_until(save)


@on_both_servers
def test_a_failing_call_shows_its_retries_and_the_next_call_starts_afresh(start_sidecar, start_redis):
    redis = start_redis()
    sidecar = start_sidecar(
        component("down", "state.redis", redisHost=redis.address),
        MEMORY,
        flags=["--log-as-json"],
        env=EVERY_CALL,
    )
    redis.kill()
    with contextlib.closing(HttpApi(sidecar)) as api:
        with refused(UNAVAILABLE):
            api.get("down", SECRET, retry={"retryInterval": 50, "retryThreshold": 2})
        api.get("memory", SECRET)
    [failed], [after] = logged(sidecar, store="down"), logged(sidecar, store="memory")
    assert (failed["outcome"], failed["retries"], failed["keys_read"]) == ("STORE_UNAVAILABLE", 2, 0)
    assert failed["retry_ms"] >= 90
    assert (after["outcome"], after["retries"], after["retry_ms"]) == ("OK", 0, 0)


def test_a_quick_failure_is_logged_if_it_is_the_servers_and_quotes_no_key(
    connect, start_sidecar, start_redis
):
    redis = start_redis()
    flags = ["--log-as-json", "--slow-call-threshold", "0"]
    sidecar = start_sidecar(component("s", "state.redis", redisHost=redis.address), flags=flags)
    api = connect(sidecar)
    with refused(CONFLICT):
        api.put("s", SECRET, b"1", etag="1")
    redis.client.config_set("maxmemory", 1)
    with refused(INTERNAL, mentioning=SECRET):
        api.save("s", [Item(SECRET, b"1"), Item("other", b"1")])
    redis.kill()
    with pytest.raises(ApiError, match=SECRET):
        api.save("s", [Item(SECRET, b"1"), Item("other", b"1")], retry={"retryThreshold": 0})
    full, down = logged(sidecar, "failed call", store="s", operation="set")
    assert (full["outcome"], "Redis is out of memory" in full["cause"]) == ("STORE_FAILURE", True)
    assert down["cause"] in ("Unavailable", "OutcomeUnknown")
    assert (logged(sidecar), SECRET in sidecar.log) == ([], False)


def test_by_default_a_second_is_slow_but_not_a_wait_that_was_asked_for(start_sidecar, start_redis):
    redis = start_redis()
    sidecar = start_sidecar(component("s", "state.redis", redisHost=redis.address), MEMORY)

    def lock(owner, **more):
        body = {"resourceId": "r", "lockOwner": owner, "expiryInSeconds": 600, **more}
        return sidecar.http.post("/v1.0-alpha1/lock/memory", json=body).json()["success"]

    def slow_save():
        redis.client.client_pause(1500)
        sidecar.http.post("/v1.0/state/s", json=[{"key": SECRET, "value": SECRET}])
        return 'warning slow call: store="s" operation="set"' in sidecar.log

    assert lock("first")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(lock, "second", waitInSeconds=2)
        wait_until(slow_save)
        assert not waiting.result()
    # On a very busy machine the call may be slow beside its wait.
    for line in (line for line in sidecar.log.splitlines() if 'store="memory"' in line):
        fields = dict(pair.split("=") for pair in line.split() if "_ms=" in pair)
        assert int(fields["total_ms"]) - int(fields.get("asked_wait_ms", 0)) >= 999
        assert "asked_wait_ms" in fields or int(fields["total_ms"]) < 2000
    assert SECRET not in sidecar.log


def test_a_flood_is_cut_short_for_each_store_and_counted(tmp_path):
    other = component("other", "state.in-memory")
    with Sidecar(tmp_path, MEMORY, other, flags=["--log-as-json"], env=EVERY_CALL) as sidecar:
        for number in range(50):
            sidecar.http.get("/v1.0/state/memory/k")
            sidecar.http.get(f"/v1.0/state/{SECRET}-{number}/k")
        sidecar.http.get("/v1.0/state/other/k")
        dropped = metric(sidecar, "statecar_log_lines_dropped")
        assert metric(sidecar, "statecar_slow_calls", component="memory") == 50
    left_out = logged(sidecar, "lines left out", like="slow call")
    assert len(logged(sidecar, store="other")) == 1
    assert len(logged(sidecar)) <= 4 * LINES_PER_WINDOW + 1  # a window may have ended meanwhile
    assert dropped == sum(line["left_out"] for line in left_out) == 101 - len(logged(sidecar))
    assert SECRET not in sidecar.log


def test_a_trace_that_the_sidecar_began_is_named(start_sidecar, stack):
    address, _ = stack.enter_context(http_collector())
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
    sidecar = start_sidecar(MEMORY, flags=["--log-as-json"], env=env | EVERY_CALL | {"no_proxy": "127.0.0.1"})
    reply = sidecar.http.get("/v1.0/state/memory/k")
    assert logged(sidecar)[0]["trace_id"] == reply.headers["traceparent"].split("-")[1]
