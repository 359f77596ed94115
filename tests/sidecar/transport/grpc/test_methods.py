"""What only the gRPC transport does. The SDKs' own libraries are tried in tests/sdks."""

import base64
import collections
import contextlib
import json
import re
import signal
import sqlite3
import tempfile
from pathlib import Path

import grpc
import httpx
import pytest

from statecar.transport.grpc import messages_pb2 as pb
from tests.sidecar.scraping import metric
from tests.support.api import BAD_INPUT, CONFLICT, UNAVAILABLE, ApiError, HttpApi, Item, refused
from tests.support.grpc_api import GrpcApi
from tests.support.processes import free_port, is_listening, wait_until
from tests.support.raw_grpc import RawGrpc, framed
from tests.support.sidecar import Sidecar, component

MEMORY = component("memory", "state.in-memory")
HEALTH = "/grpc.health.v1.Health/"
SERVING, NOT_SERVING = pb.HealthCheckResponse.SERVING, pb.HealthCheckResponse.NOT_SERVING
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
BINARY_CONTEXT = bytes.fromhex(f"0000{TRACE}01{PARENT}0201")
TRACED = {"grpc-trace-bin": base64.b64encode(BINARY_CONTEXT).decode()}


@pytest.fixture
def dial(stack):
    return lambda sidecar, **options: stack.enter_context(contextlib.closing(GrpcApi(sidecar, **options)))


@pytest.fixture
def api(dial, shared_sidecar):
    return dial(shared_sidecar)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Has a token, logs its calls, and has a store that is down."""
    down = component("down", "state.redis", redisHost=f"127.0.0.1:{free_port()}")
    options = {"flags": ["--log-as-json", "--enable-api-logging"], "env": {"DAPR_API_TOKEN": "right"}}
    with Sidecar(tmp_path_factory.mktemp("guarded"), MEMORY, down, **options) as sidecar:
        yield sidecar


def sqlite_row(sidecar, key):
    with contextlib.closing(sqlite3.connect(sidecar.folder.parent / "state.db")) as db:
        return db.execute("SELECT value, is_binary FROM state WHERE key = ?", (f"app||{key}",)).fetchone()


def health_updates(api, service=""):
    watch = api.channel.unary_stream(
        HEALTH + "Watch", pb.HealthCheckRequest.SerializeToString, pb.HealthCheckResponse.FromString
    )
    return (update.status for update in watch(pb.HealthCheckRequest(service=service), timeout=60))


def reply_context(sidecar, headers):
    """grpcio keeps this header to itself."""
    request = framed(pb.GetStateRequest(store_name="memory", key="k").SerializeToString())
    with contextlib.closing(RawGrpc(sidecar.grpc_port)) as raw:
        return base64.b64decode(
            raw.call("GetState", request, headers=headers).fields.get("grpc-trace-bin", "") + "=="
        )


@pytest.mark.parametrize(
    "value", [b'{"a": [1.10, "\xc3\xa9"]}', b'"text"', b"null", b"0", b"[" * 120 + b"]" * 120]
)
def test_json_lies_in_the_store_as_it_does_over_http(api, shared_sidecar, stack, key, value):
    http = stack.enter_context(contextlib.closing(HttpApi(shared_sidecar)))
    http.put("sqlite", f"{key}-http", value)
    api.put("sqlite", f"{key}-save", value)
    api.transact("sqlite", [Item(f"{key}-transaction", value)])
    for way in ("http", "save", "transaction"):
        assert sqlite_row(shared_sidecar, f"{key}-{way}") == (value.decode(), 0)
        assert api.value("sqlite", f"{key}-{way}") == http.value("sqlite", f"{key}-{way}") == value


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"text",
        b"\x00\xff",
        b'"\xff"',
        b"01",
        b"NaN",
        b"{} {}",
        b" 1",  # also a protobuf message
        b'{"a":1}\n',
        b"\xef\xbb\xbf{}",
        b"[" * 9000 + b"]" * 9000,
    ],
    ids=lambda value: repr(value[:9]),
)
def test_any_other_bytes_come_back_exactly(api, shared_sidecar, key, value):
    for store in ("redis", "memory", "sqlite"):
        api.put(store, key, value)
        assert api.value(store, key) == api.get_bulk(store, [key])[0].value == value
    assert sqlite_row(shared_sidecar, key) == (base64.b64encode(value).decode(), 1)


def test_space_around_json_is_no_data_if_the_caller_says_that_it_is_json(api, shared_sidecar, key):
    api.put("sqlite", key, b"{}\n", metadata={"contentType": "application/json"})
    assert sqlite_row(shared_sidecar, key) == ("{}\n", 0)


def test_a_value_that_is_wrongly_labelled_as_json_is_refused(api, key):
    with refused(BAD_INPUT, mentioning="contentType"):
        api.put("memory", key, b"text", metadata={"contentType": "application/json"})


@pytest.mark.parametrize("metadata", [{}, {"contentType": "application/json"}], ids=["plain", "labelled"])
@pytest.mark.parametrize(
    "value",
    [b"{}", b"", b"text", b'"\xff"', b"NaN", b" 1", b"{} {}", b'"\\u0000"', b"[" * 129 + b"]" * 129],
    ids=lambda value: repr(value[:9]),
)
def test_every_kind_of_write_checks_a_value_alike(api, shared_sidecar, key, value, metadata):
    item, other = Item(key, value, metadata=metadata), Item(f"{key}-other", b"1")
    outcomes = []
    for write, items in ((api.save, [item]), (api.save, [other, item]), (api.transact, [other, item])):
        try:
            write("sqlite", items)
        except ApiError as error:
            outcomes.append((error.status, error.reason, str(error)))
        else:
            outcomes.append(sqlite_row(shared_sidecar, key))
            api.delete("sqlite", Item(key, None))
    assert outcomes == [outcomes[0]] * 3


def test_the_etag_of_a_go_client_is_checked_despite_last_write(dial, shared_sidecar, key):
    go = dial(shared_sidecar, options={"grpc.primary_user_agent": "dapr-sdk-go/1.0 grpc-go/1.80.0"})
    for _ in range(2):
        go.put("memory", key, b"1", concurrency="last-write")
    save, delete = (Item(key, value, "stale", "last-write") for value in (b"2", None))
    for write, items in (
        (go.save, [save]),
        (go.transact, [save]),
        (go.delete, delete),
        (go.delete_bulk, [delete]),
    ):
        with refused(CONFLICT):
            write("memory", items)
    assert go.value("memory", key) == b"1"


def test_unknown_options_and_operations_are_refused(api, key):
    for option in ("concurrency", "consistency"):
        with refused(BAD_INPUT, mentioning=option):
            api.put("memory", key, b"1", **{option: "a number that Dapr lacks"})
    operations = [{"operation_type": "merge", "request": {"key": key}}]
    request = pb.ExecuteStateTransactionRequest(store_name="memory", operations=operations)
    with refused(("UNIMPLEMENTED",), "ERR_NOT_SUPPORTED_STATE_OPERATION", "merge"):
        api.call("ExecuteStateTransaction", request)


def test_a_transactions_metadata_applies_where_an_operation_has_none(api, key):
    request = pb.ExecuteStateTransactionRequest(store_name="memory", metadata={"ttlInSeconds": "100"})
    for name, metadata in ((key, {}), (f"{key}-own", {"ttlInSeconds": "-1"})):
        request.operations.add(
            operation_type="upsert", request={"key": name, "value": b"1", "metadata": metadata}
        )
    api.call("ExecuteStateTransaction", request)
    assert [bool(found.metadata) for found in api.get_bulk("memory", [key, f"{key}-own"])] == [True, False]


def test_the_most_items_fit_in_one_message(api, key):
    keys = [f"{key}-{number}" for number in range(10_000)]
    api.transact("memory", [Item(each, b"1" * 200) for each in keys])
    assert {found.value for found in api.get_bulk("memory", keys)} == {b"1" * 200}
    api.transact("memory", [Item(each) for each in keys])


def test_query_pages(api, key):
    api.save("sqlite", [Item(f"{key}-{n}", b'{"n":%d}' % n) for n in range(4)])

    def page(token=None):
        query = json.dumps({"filter": {"GT": {"n": 0}}, "page": {"limit": 2, "token": token}})
        request = pb.QueryStateRequest(store_name="sqlite", query=query, metadata={"prefix": key})
        return api.call("QueryStateAlpha1", request, pb.QueryStateResponse)

    first = page()
    last = page(first.token)
    rows = [*first.results, *last.results]
    assert [(row.key, row.data) for row in rows] == [(f"{key}-{n}", b'{"n":%d}' % n) for n in (1, 2, 3)]
    assert (rows[0].etag, last.token) == (api.get("sqlite", rows[0].key).etag, "")
    for bad in ("{", "[" * 100_000):
        with refused(BAD_INPUT):
            api.call("QueryStateAlpha1", pb.QueryStateRequest(store_name="sqlite", query=bad))


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_real_clients_compression(api, key, compression):
    value = b"abc" * 2**20
    request = pb.StateItemsRequest(store_name="memory", states=[{"key": key, "value": value}])
    api.call("SaveState", request, compression=compression)
    assert api.value("memory", key) == value


def test_metadata_is_what_http_reports(dial, guarded):
    api = dial(guarded, token="right")
    api.call("SetMetadata", pb.SetMetadataRequest(key="team", value="shop"))
    reply = api.call("GetMetadata", pb.Empty(), pb.GetMetadataResponse)
    expected = guarded.http.get("/v1.0/metadata", headers={"dapr-api-token": "right"}).json()
    assert (reply.id, reply.runtime_version) == ("app", expected["runtimeVersion"])
    assert (reply.extended["team"], dict(reply.extended)) == ("shop", expected["extended"])
    assert [(each.name, each.capabilities) for each in reply.components] == [
        (each["name"], each["capabilities"]) for each in expected["components"]
    ]
    assert reply.actor_runtime.runtime_status == pb.ActorRuntime.DISABLED


def test_only_health_needs_no_token(dial, guarded):
    api = dial(guarded)
    for method in ("GetMetadata", "SetMetadata", "Shutdown", "QueryStateAlpha1"):
        with refused(("UNAUTHENTICATED",)):
            api.call(method, pb.Empty())
    assert api.call(HEALTH + "Check", pb.HealthCheckRequest(), pb.HealthCheckResponse).status == SERVING
    assert api.call(HEALTH + "List", pb.Empty(), pb.HealthListResponse).statuses[""].status == SERVING
    with refused(("NOT_FOUND",)):
        api.call(HEALTH + "Check", pb.HealthCheckRequest(service="other"))
    assert next(health_updates(api, "other")) == pb.HealthCheckResponse.SERVICE_UNKNOWN


def test_retry_options_come_in_metadata(dial, guarded):
    api, retry = dial(guarded, token="right"), {"retryInterval": "1ms", "retryThreshold": 7}
    for call, argument in ((api.get, "k"), (api.save, [Item("k", b"1")]), (api.delete, Item("k"))):
        before = metric(guarded, "statecar_retries")
        with refused(UNAVAILABLE, "STORE_UNAVAILABLE"):
            call("down", argument, retry=retry)
        assert metric(guarded, "statecar_retries") == before + 7


def test_calls_are_logged_as_json_without_their_keys(dial, guarded, key):
    with refused(CONFLICT):
        dial(guarded, token="right").put("memory", key, b"1", etag="stale")
    messages = [json.loads(line)["msg"] for line in guarded.log.splitlines()]
    assert "gRPC API called: /dapr.proto.runtime.v1.Dapr/SaveState ABORTED" in messages
    assert key not in guarded.log


def test_other_dapr_methods_say_why_they_are_missing(api):
    with refused(("UNIMPLEMENTED",), "ERR_API_UNIMPLEMENTED", "only Dapr's state and lock APIs"):
        api.call("PublishEvent", pb.Empty())


def test_a_trace_context_is_passed_back(shared_sidecar):
    for headers in ({"traceparent": f"00-{TRACE}-{PARENT}-01"}, TRACED):
        assert reply_context(shared_sidecar, headers) == BINARY_CONTEXT
    assert reply_context(shared_sidecar, {"traceparent": "00-0-0-01"}) == b""


def test_with_an_exporter_a_call_has_a_span_of_its_own(start_sidecar):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "no_proxy": "127.0.0.1"}
    context = reply_context(start_sidecar(MEMORY, env=env), TRACED)
    assert context[2:18].hex() == TRACE
    assert context[19:27].hex() != PARENT


def test_shutdown_tells_watchers_and_finishes_the_calls_in_flight(dial, start_sidecar, start_redis):
    redis = start_redis()
    store = component("redis", "state.redis", redisHost=redis.address, readTimeout="100s")
    sidecar = start_sidecar(store, flags=["--dapr-graceful-shutdown-seconds", "100"])
    api = dial(sidecar)
    updates = health_updates(api)
    assert next(updates) == SERVING
    redis.process.send_signal(signal.SIGSTOP)
    save = api.method("SaveState").future(pb.StateItemsRequest(store_name="redis", states=[{"key": "k"}]))
    api.call("Shutdown", pb.Empty())
    assert list(updates) == [NOT_SERVING]
    wait_until(lambda: not is_listening(sidecar.port), what="the draining")
    with refused(UNAVAILABLE, mentioning="shutting down"):
        dial(sidecar).put("redis", "late", b"1")
    redis.process.send_signal(signal.SIGCONT)
    save.result(60)
    assert sidecar.process.wait(60) == 0
    assert redis.client.keys() == [b"app||k"]


def test_a_call_that_outlasts_the_grace_period_does_not_prevent_the_exit(dial, start_sidecar):
    down = component("down", "state.redis", redisHost=f"127.0.0.1:{free_port()}")
    sidecar = start_sidecar(down, flags=["--dapr-graceful-shutdown-seconds", "1"])
    api, retry = dial(sidecar), [("retryinterval", "2s"), ("retrythreshold", "100")]
    get = api.method("GetState").future(pb.GetStateRequest(store_name="down", key="k"), metadata=retry)
    api.call("Shutdown", pb.Empty())
    assert sidecar.process.wait(60) == 0
    assert get.exception(60)


def test_a_unix_socket(dial, tmp_path, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sc")))  # socket paths are short
    sidecar = Sidecar(tmp_path, MEMORY, flags=["--unix-domain-socket", folder])
    sidecar.command += ["--dapr-public-port", str(sidecar.port)]
    with sidecar:
        api = dial(sidecar, target=f"unix://{folder}/dapr-app-grpc.socket")
        api.put("memory", "k", b"1")
        assert api.value("memory", "k") == b"1"
    assert not list(folder.iterdir())


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak memory from /proc")
@pytest.mark.parametrize("connections", [1, 1000])
def test_a_stalled_store_and_a_thousand_large_saves(dial, start_sidecar, start_redis, connections):
    redis = start_redis()
    sidecar = start_sidecar(
        component("stalled", "state.redis", redisHost=redis.address, readTimeout="200s"), MEMORY
    )
    apis = [dial(sidecar) for _ in range(connections)]
    saves = [api.channel.unary_unary("/dapr.proto.runtime.v1.Dapr/SaveState") for api in apis]
    requests = [
        pb.StateItemsRequest(
            store_name="stalled", states=[{"key": "k", "value": bytes(size)}]
        ).SerializeToString()
        for size in (2**20, 2**22 - 100, 2**20, 2**17)
    ]

    def start(count, requests):
        return [saves[n % connections].future(requests[n % len(requests)], 200) for n in range(count)]

    def outcomes(calls):
        return collections.Counter(call.details().partition(" requests")[0] or "saved" for call in calls)

    redis.process.send_signal(signal.SIGSTOP)
    calls = start(1000, requests)
    wait_until(lambda: sum(call.done() for call in calls) >= 900, 120)
    assert outcomes(call for call in calls if call.done()).keys() == {"too many large"}
    apis[0].put("memory", "k", bytes(2**22 - 100))

    redis.process.send_signal(signal.SIGCONT)
    assert outcomes(calls).keys() == {"too many large", "saved"}
    assert outcomes(start(32, requests[:3])) == {"saved": 32}
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{sidecar.process.pid}/status").read_text())[1])
    print(f"peak memory: {peak / 1024:.0f} MiB")
    assert peak < 200 * 1024


@pytest.mark.parametrize("over_grpc", [False, True])
def test_a_forced_shutdown_exits_at_once(start_sidecar, over_grpc):
    sidecar, force = (
        start_sidecar(flags=["--dapr-block-shutdown-duration", "1h"]),
        {"dapr-force-shutdown": "true"},
    )
    with contextlib.closing(GrpcApi(sidecar)) as api, pytest.raises((ApiError, httpx.TransportError)):
        api.call("Shutdown", pb.Empty(), headers=force) if over_grpc else sidecar.http.post(
            "/v1.0/shutdown", headers=force
        )
    assert sidecar.process.wait(60) == 1
