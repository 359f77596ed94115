"""Metrics, logs and traces."""

import json
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from tests.sidecar.collector import http_collector, spans_of
from tests.sidecar.scraping import metric
from tests.support.api import BAD_INPUT, CONFLICT, Item, refused
from tests.support.processes import free_port
from tests.support.sidecar import Sidecar, clean_environment, component, write_manifests

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
MEMORY = component("memory", "state.in-memory")


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with Sidecar(
        tmp_path_factory.mktemp("observed"),
        MEMORY,
        component("two\nlines", "state.unknown"),
        flags=["--log-as-json", "--enable-api-logging"],
        env={"NAMESPACE": "shop"},
    ) as sidecar:
        yield sidecar


@pytest.fixture
def grpc_collector():
    received = queue.Queue()

    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.put(request)
            return otlp.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}", received
    server.stop(0).wait()


def configuration(folder, **tracing):
    write_manifests(folder / "config.yaml", {"kind": "Configuration", "spec": {"tracing": tracing}})
    return ["--config", folder / "config.yaml"]


def test_calls_are_counted_under_dapr_s_names_with_bounded_labels(connect, sidecar, key):
    operations = ("get", "set", "delete", "bulk_get", "transaction")

    def counts():
        own = {"app_id": "app", "namespace": "shop", "component": "memory"}
        return [
            *(
                metric(sidecar, "dapr_component_state_count", operation=o, success="true", **own)
                for o in operations
            ),
            metric(sidecar, "dapr_component_state_count", operation="set", success="false", **own),
            metric(sidecar, "statecar_conflicts", operation="set", **own),
            metric(sidecar, "dapr_component_state_latencies_bucket", le="+Inf", **own),
        ]

    api, before = connect(sidecar), counts()
    api.put("memory", key, b"1")
    api.get("memory", key)
    api.get_bulk("memory", [key, key])
    api.transact("memory", [Item(key, b"2")])
    api.delete("memory", Item(key))
    with refused(CONFLICT):
        api.put("memory", key, b"1", etag="stale")
    with refused(BAD_INPUT):
        api.get(key, key)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1] * 7 + [6]
    assert "\ndapr_component_state_count{" in sidecar.metrics()
    assert key not in sidecar.metrics()


def test_loads_and_readiness_are_shown_for_each_store(sidecar):
    for name, ready in (("memory", True), ("two\nlines", False)):
        assert metric(sidecar, "statecar_store_ready", component=name) == ready
        assert metric(sidecar, "statecar_reloads", component=name, success=str(ready).lower()) == 1


def test_each_log_line_is_json_and_holds_no_key(sidecar, key):
    sidecar.http.post("/v1.0/state/memory", json=[{"key": key, "value": key}])
    sidecar.http.get(f"/v1.0/state/memory/{key}")
    records = [json.loads(line) for line in sidecar.log.splitlines()]
    for record in records:
        assert record.keys() >= {"time", "level", "scope", "msg", "type", "app_id", "instance", "ver"}
        assert datetime.fromisoformat(record["time"]).tzinfo
    assert records[-1]["msg"] == "HTTP API called: GET /v1.0/state/{store}/{key} 200"
    assert any(record["level"] == "error" and "state.unknown" in record["msg"] for record in records)
    assert key not in sidecar.log


def test_without_an_exporter_a_valid_trace_context_is_passed_back(sidecar):
    for sent, returned in (
        (TRACEPARENT, True),
        ({"traceparent": f"00-{'0' * 32}-{PARENT}-01"}, False),
        ({}, False),
    ):
        reply = sidecar.http.get("/v1.0/state/memory/k", headers=sent)
        assert reply.headers.get("traceparent") == (sent["traceparent"] if returned else None)


def test_without_an_exporter_the_tracing_sdk_is_not_loaded():
    code = (
        "import sys, statecar.cli.runtime, statecar.telemetry.tracing as t\n"
        "tracer = t.Tracer('app'); tracer.configure(None); assert tracer.spans is None\n"
        "assert 'opentelemetry.sdk' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], env=clean_environment(), check=True)


def test_a_configuration_exports_over_http_and_samples_as_it_says(start_sidecar, stack, tmp_path, key):
    address, received = stack.enter_context(http_collector())
    otel = {"endpointAddress": address, "protocol": "http", "isSecure": False, "headers": ["X-Team=shop"]}
    flags = configuration(tmp_path, samplingRate="0", otel=otel)
    sidecar = start_sidecar(
        MEMORY, flags=flags, env={"no_proxy": "127.0.0.1", "OTEL_BSP_SCHEDULE_DELAY": "20"}
    )
    assert sidecar.http.get("/v1.0/state/memory/unsampled").status_code == 204
    reply = sidecar.http.get(f"/v1.0/state/memory/{key}", headers=TRACEPARENT | {"tracestate": "a=b"})
    path, headers, request = received.get(timeout=30)
    (span,) = spans_of(request)
    assert (path, headers["x-team"]) == ("/v1/traces", "shop")
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "a=b")
    assert (span.name, span.kind) == ("GET /v1.0/state/{store}/{key}", span.SPAN_KIND_SERVER)
    assert reply.headers["traceparent"] == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert key not in str(request)


def test_the_environment_exports_over_grpc_and_the_last_spans_are_sent_on_exit(start_sidecar, grpc_collector):
    address, received = grpc_collector
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    sidecar = start_sidecar(MEMORY, app_id="shop", env=env | {"no_proxy": "127.0.0.1"})
    assert sidecar.http.post("/v1.0/state/memory", json=[{"key": "k", "etag": "stale"}]).status_code == 409
    sidecar.stop()
    request = received.get(timeout=30)
    (span,) = spans_of(request)
    assert span.status.code == span.status.STATUS_CODE_UNSET  # a conflict is not the server's fault
    resource = {each.key: each.value.string_value for each in request.resource_spans[0].resource.attributes}
    assert resource["service.name"] == "shop"


def test_a_collector_that_is_down_fails_no_call_and_does_not_prevent_the_exit(start_sidecar):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "no_proxy": "127.0.0.1"}
    sidecar = start_sidecar(MEMORY, env=env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    assert sidecar.http.get("/v1.0/state/memory/k").status_code == 204
    sidecar.stop()
    assert sidecar.process.returncode == 0
