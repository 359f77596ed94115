"""The series that dashboards and alerts use, from a real sidecar."""

import contextlib
import re
import socket
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.sidecar.scraping import metric
from tests.support.api import BAD_INPUT, CONFLICT, TOO_LARGE, UNAVAILABLE, ApiError, HttpApi, refused
from tests.support.behind_daprd import SidecarBehindDaprd, SocketApi
from tests.support.grpc_api import GrpcApi
from tests.support.processes import free_port, wait_until
from tests.support.sidecar import component, on_both_servers
from tests.support.watcher import Watcher

MEMORY = component("memory", "state.in-memory", maxScanKeys="20")
BREAKER = {
    "apiVersion": "dapr.io/v1alpha1",
    "kind": "Resiliency",
    "metadata": {"name": "r"},
    "spec": {
        "policies": {"circuitBreakers": {"b": {"trip": "consecutiveFailures > 0", "timeout": "1h"}}},
        "targets": {"components": {"guarded": {"outbound": {"circuitBreaker": "b"}}}},
    },
}
ONCE = {"retryThreshold": 0}
FAILURES = {
    "dapr_error_code_total": ("error_code", "category"),
    "statecar_errors_total": ("component", "reason", "fault"),
    "statecar_refusals_total": ("component", "reason"),
}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, shared_redis):
    nowhere = f"127.0.0.1:{free_port()}"
    with SidecarBehindDaprd(
        tmp_path_factory.mktemp("counted"),
        MEMORY,
        component("down", "state.redis", redisHost=nowhere),
        component("frozen", "state.in-memory", readOnly="true"),
        component("broken", "state.in-memory", ttlInSeconds="soon"),
        component("indexed", "state.redis", redisHost=shared_redis.address, redisDB="9", indexes="n"),
        flags=["--max-body-size", "64Ki"],
    ) as sidecar:
        yield sidecar


def samples(sidecar):
    return [each for family in text_string_to_metric_families(sidecar.metrics()) for each in family.samples]


def failures(sidecar):
    return {
        tuple(each.labels[label] for label in FAILURES[each.name]): each.value
        for each in samples(sidecar)
        if each.name in FAILURES
    }


@contextlib.contextmanager
def counts(sidecar, *expected, from_zero=True):
    """Each of these series, and no other, must rise by one."""
    before = failures(sidecar)
    yield
    assert Counter(failures(sidecar)) - Counter(before) == Counter(expected)
    assert not from_zero or set(expected) <= before.keys()


@pytest.mark.parametrize("client", [HttpApi, GrpcApi, SocketApi])
def test_each_failed_request_counts_once_with_its_store_and_whose_fault_it_was(sidecar, stack, client):
    api = stack.enter_context(contextlib.closing(client(sidecar)))
    key = "app||k" if client is SocketApi else "k"
    if client is SocketApi:
        api.start("memory")
        api.init("down")
    with counts(sidecar):
        api.put("memory", key, b"1")
    with counts(sidecar, ("ERR_STATE_SAVE", "state"), ("memory", "CONFLICT", "caller")), refused(CONFLICT):
        api.put("memory", key, b"1", etag="stale")
    unavailable = ("ERR_STATE_GET", "state"), ("down", "STORE_UNAVAILABLE", "server")
    with counts(sidecar, *unavailable), refused(UNAVAILABLE):
        api.get("down", key)
    large = ("ERR_MALFORMED_REQUEST", "common"), ("memory", "TOO_LARGE", "caller"), ("memory", "size")
    with counts(sidecar, *large, from_zero=False), refused(TOO_LARGE):
        api.put("memory", key, b"1" * 2**18)


def test_a_broken_component_is_the_servers_fault_and_an_unknown_name_is_no_label(connect, sidecar, key):
    api = connect(sidecar)
    broken = ("ERR_STATE_STORE_NOT_CONFIGURED", "state"), ("broken", "STORE_MISCONFIGURED", "server")
    with counts(sidecar, *broken), pytest.raises(ApiError):
        api.get("broken", "k")
    unknown = ("ERR_STATE_STORE_NOT_FOUND", "state"), ("", "DAPR_STATE_NOT_FOUND", "caller")
    with counts(sidecar, *unknown, from_zero=False), refused(BAD_INPUT):
        api.get(key, "k")
    assert sidecar.http.get(f"/statecar/v1/{key}/watch").status_code == 400
    assert sidecar.http.get(f"/{key}").status_code == 404
    assert key not in sidecar.metrics()


def test_a_grpc_call_that_fails_before_its_message_is_read_counts_under_its_store(sidecar, stack):
    api = stack.enter_context(contextlib.closing(GrpcApi(sidecar)))
    not_utf8 = SimpleNamespace(SerializeToString=lambda: b"\x0a\x06memory\x12\x01\xff")
    malformed = ("ERR_MALFORMED_REQUEST", "common"), ("memory", "ERR_MALFORMED_REQUEST", "caller")
    with counts(sidecar, *malformed), refused(BAD_INPUT):
        api.call("GetState", not_utf8)


def test_a_write_to_a_read_only_store_is_a_refusal(connect, sidecar):
    expected = ("ERR_STATE_STORE_READ_ONLY", "state"), ("frozen", "STORE_READ_ONLY", "caller")
    with counts(sidecar, *expected, ("frozen", "read_only"), from_zero=False), pytest.raises(ApiError):
        connect(sidecar).put("frozen", "k", b"1")


@on_both_servers
def test_refusals_are_counted_by_reason(start_sidecar, start_redis):
    redis = start_redis()
    guarded = component("guarded", "state.redis", redisHost=redis.address)
    sidecar = start_sidecar(MEMORY, guarded, BREAKER, env={"DAPR_API_TOKEN": "right"})

    def refusals():
        found = samples(sidecar)
        return {
            (each.labels["component"], each.labels["reason"]): each.value
            for each in found
            if each.name == "statecar_refusals_total"
        }

    before = refusals()
    assert not any(before.values())
    for client in (HttpApi, GrpcApi):
        with pytest.raises(ApiError), contextlib.closing(client(sidecar)) as api:
            api.get("memory", "k")
    http = sidecar.http
    http.headers["dapr-api-token"] = "right"
    assert http.get("/v1.0/state/memory/k", headers={"origin": "http://elsewhere.test"}).status_code == 403
    assert http.get("/v1.0/state/memory/k", headers={"x": "x" * 70_000}).status_code == 431
    http.post("/v1.0/state/memory", json=[{"key": str(number), "value": 1} for number in range(30)])
    assert http.post("/v1.0-alpha1/state/memory/query", json={}).status_code == 400
    redis.kill()
    for _ in range(2):
        assert http.get("/v1.0/state/guarded/k", params=ONCE).status_code == 500
    assert refusals() == before | {
        ("", "auth"): 2,
        ("", "origin"): 1,
        ("", "size"): 1,
        ("memory", "scan_limit"): 1,
        ("guarded", "breaker"): 1,
    }
    assert refusals().keys() == before.keys()


def test_watches_are_shown_and_one_too_many_is_an_overload(sidecar):
    assert metric(sidecar, "statecar_watches", component="memory") == 0
    with Watcher(sidecar, "memory"), contextlib.ExitStack() as others:
        assert metric(sidecar, "statecar_watches", component="memory") == 1
        for _ in range(int(metric(sidecar, "statecar_watches_limit")) - 1):
            connection = others.enter_context(socket.create_connection(("127.0.0.1", sidecar.port)))
            connection.sendall(b"GET /statecar/v1/memory/watch?key=k HTTP/1.1\r\nhost: localhost\r\n\r\n")
        wait_until(lambda: metric(sidecar, "statecar_watches") == metric(sidecar, "statecar_watches_limit"))
        overload = ("ERR_STATE_WATCH", "state"), ("memory", "OVERLOADED", "server"), ("memory", "overload")
        with counts(sidecar, *overload):
            assert sidecar.http.get("/statecar/v1/memory/watch").status_code == 503
    wait_until(lambda: metric(sidecar, "statecar_watches") == 0)


def test_an_index_shows_its_phase_and_only_a_query_that_it_cannot_help_is_a_scan(sidecar):
    def query(path):
        reply = sidecar.http.post("/v1.0-alpha1/state/indexed/query", json={"filter": {"EQ": {path: 1}}})
        assert len(reply.json()["results"]) == 1
        names = ("statecar_unindexed_scans", "statecar_query_keys_read")
        return [metric(sidecar, name, component="indexed") for name in names]

    items = [{"key": str(number), "value": {"n": number, "m": number}} for number in range(10)]
    sidecar.http.post("/v1.0/state/indexed", json=items).raise_for_status()
    own = {"component": "indexed", "index": "n"}
    wait_until(lambda: metric(sidecar, "statecar_index_phase", phase="Ready", **own), 60)
    assert metric(sidecar, "statecar_index_phase", **own) == 1
    assert metric(sidecar, "statecar_index_blocked", **own) == 0
    assert query("n") == [0, 1]
    assert query("m") == [1, 11]


def test_a_store_that_goes_keeps_its_series_until_it_returns(start_sidecar):
    def state(name):
        found = {each.name: each.value for each in samples(sidecar) if each.labels.get("component") == name}
        return [found[f"statecar_store_{each}"] for each in ("ready", "healthy", "removed")]

    def series():
        return {(each.name, *each.labels.values()) for each in samples(sidecar)}

    manifests = [MEMORY, component("descoped", "state.in-memory"), component("edited", "state.in-memory")]
    sidecar = start_sidecar(*manifests, component("never", "state.unknown"))
    sidecar.http.get("/v1.0/state/memory/k")
    assert (state("memory"), state("never")) == ([1, 1, 0], [0, 0, 0])
    before = series()

    descoped = component("descoped", "state.in-memory", top={"scopes": ["another"]})
    sidecar.edit("edited", descoped, component("edited", "state.in-memory", ttlInSeconds="soon"))
    assert [state(name) for name in ("memory", "descoped", "never")] == [[0, 0, 1]] * 3
    assert (state("edited"), metric(sidecar, "statecar_stores")) == ([0, 1, 0], 1)
    assert before <= series()
    with counts(
        sidecar, ("ERR_STATE_STORE_NOT_FOUND", "state"), ("memory", "DAPR_STATE_NOT_FOUND", "server")
    ):
        sidecar.http.get("/v1.0/state/memory/k")

    sidecar.apply(*manifests)
    wait_until(lambda: state("memory") == [1, 1, 0])
    assert metric(sidecar, "dapr_component_state_count", component="memory", operation="get") == 1


def test_the_docs_name_every_series(sidecar):
    page = (Path(__file__).parents[3] / "docs" / "observability.md").read_text()
    names = {each.split()[2] for each in sidecar.metrics().splitlines() if each.startswith("# TYPE")}
    documented = set(re.findall(r"`((?:statecar|dapr)_\w+)`", page))
    own = {name for name in names if not name.startswith("process_")}
    assert own == {name for name in documented if not name.startswith("statecar_operator_")}
