"""A Dapr Configuration: from `--config`, and fed as by the operator."""

import asyncio
import contextlib
import json

import msgspec
import pytest

from statecar.components.definitions import configuration
from statecar.components.definitions.configuration import Api, Configuration, parse_configuration
from statecar.components.definitions.configuration_file import read_configuration_spec
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import (
    Assignment,
    Definition,
    NamedConfiguration,
    Problem,
    Snapshot,
)
from statecar.errors import Misconfigured
from statecar.process.config import Config
from statecar.state.changes import Change
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.app import METHODS
from statecar.transport.http.app import ControlApp
from statecar.transport.http.direct import direct_answer
from statecar.transport.http.request import Request
from statecar.transport.http.routes.dispatch import ROUTES
from tests.sidecar.collector import http_collector, spans_of
from tests.support.api import ApiError
from tests.support.grpc_api import GrpcApi
from tests.support.processes import free_port
from tests.support.sidecar import component, write_manifests

MEMORY = Definition(name="s", type="state.in-memory", metadata={"actorstatestore": "true"})


def rules(*written):
    return [dict(zip(("name", "version", "protocol"), rule.split(), strict=True)) for rule in written]


def denying(*written):
    return {"api": {"denied": rules(*written)}}


# Each field of Dapr 1.18's ConfigurationSpec.
APPLIED = {
    "api": {"denied": rules("state v1 http")},
    "components": {"deny": ["state.redis"]},
    "tracing": {"samplingRate": "1"},
    "logging": {"apiLogging": {"enabled": True}},
    "metric": {"enabled": False},
    "metrics": {"enabled": False},
}
REFUSED = {
    "httpPipeline": {"handlers": [{"name": "auth", "type": "middleware.http.bearer"}]},
    "features": [{"name": "HotReload", "enabled": False}],
}
NOT_ABOUT_STATE = {
    "accessControl": {"defaultAction": "deny"},
    "appHttpPipeline": {"handlers": [{"name": "upper", "type": "middleware.http.uppercase"}]},
    "mtls": {"enabled": True},
    "nameResolution": {"component": "consul"},
    "secrets": {"scopes": [{"storeName": "vault", "defaultAccess": "deny"}]},
    "wasm": {"strictSandbox": True},
    "workflow": {"maxConcurrentWorkflowInvocations": 1},
}


def test_each_field_is_applied_or_refused_or_not_about_state():
    declared = {field.encode_name for field in msgspec.structs.fields(configuration._Spec)}
    assert declared == {*APPLIED, *REFUSED, *NOT_ABOUT_STATE}
    assert parse_configuration(NOT_ABOUT_STATE) == Configuration()
    for name, value in APPLIED.items():
        assert parse_configuration({name: value}) != Configuration()
    for name, value in {**REFUSED, "fieldOfALaterDapr": {}}.items():
        with pytest.raises(Misconfigured, match=name):
            parse_configuration({name: value})


@pytest.mark.parametrize(
    ("access", "denied"),
    [
        ({"denied": rules("state v1.0 http")}, {"http STATE"}),
        ({"denied": rules("state v1.0-alpha1 HTTP", "actors v1 grpc")}, {"http QUERY", "grpc ACTORS"}),
        ({"denied": rules("publish v1 http", "secrets v1 grpc", "actors v1alpha1 grpc")}, set()),
        ({"allowed": rules("publish v1 grpc")}, {f"grpc {api.name}" for api in Api}),
        (
            {"allowed": rules("state v1 http", "metadata v1 http"), "denied": rules("metadata v1 http")},
            {"http QUERY", "http ACTORS", "http LOCK", "http UNLOCK", "http METADATA", "http SHUTDOWN"},
        ),
        ({"allowed": [], "denied": None}, set()),
    ],
)
def test_the_matching_rules(access, denied):
    parsed = parse_configuration({"api": access})
    assert {f"{protocol} {api.name}" for protocol, api in parsed.denied_apis} == denied


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"api": {"deny": rules("state v1 http")}}, "deny"),
        ({"api": {"denied": [{"name": "state", "version": "v1"}]}}, "protocol"),
        (denying("state v1 https"), "http or grpc"),
        (denying("state v2 http"), "v1 or v1alpha1"),
        (denying("states v1 http"), "write state"),
        (denying("actor v1.0 http"), "write actors"),
        (denying("state/{storeName}/bulk v1.0 http"), "write state"),
        ({"components": {"denied": ["state.redis"]}}, "denied"),
        ({"features": [{"name": "ActorStateTTL", "enabled": False}]}, "ActorStateTTL"),
    ],
)
def test_a_rule_that_would_deny_nothing_is_refused(spec, cause):
    with pytest.raises(Misconfigured, match=cause):
        parse_configuration(spec)


def test_a_slip_in_tracing_only_warns_and_no_header_is_shown():
    otel = {
        "endpointAddress": "c:1",
        "headers": ["Key=hunter2", {"name": "b", "secretKeyRef": {"name": "s"}}],
    }
    parsed = parse_configuration({"tracing": {"samplingRate": "half", "otel": otel}})
    assert (parsed.tracing.sampling_rate, parsed.tracing.otel.headers) == (0.0001, {"key": "hunter2"})
    assert len(parsed.warnings) == 2
    assert "hunter2" not in repr(parsed)


def test_a_file_is_read_as_daprd_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("DENIED_TYPE", "state.redis")
    path = tmp_path / "config.yaml"
    path.write_text("\ufeffKind: Configuration\r\nSpec:\r\n  components: {deny: ['${DENIED_TYPE}']}\r\n")
    assert parse_configuration(read_configuration_spec(path)).denied_components == {"state.redis"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Configuraton\nspec: {}", "has 0"),
        ("kind: Configuration\n---\nkind: Configuration", "has 2"),
        ("kind: Configuration\napi: {}", "under spec"),
    ],
)
def test_a_file_whose_rules_would_be_skipped_is_refused(tmp_path, text, cause):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(Misconfigured, match=cause):
        read_configuration_spec(path)


class Pod:
    """A sidecar in this process, whose pod names a Configuration."""

    def __init__(self, **more):
        self.sidecar = Sidecar(
            Config(identity=Identity("app"), in_kubernetes=True, configuration_name="rules", **more)
        )
        self._answer = direct_answer(self.sidecar)

    async def receive(self, spec, *stores):
        stores = list(stores) or [Assignment(MEMORY)]
        self.sidecar.policy.apply(Snapshot(stores, configuration=NamedConfiguration("rules", spec)))
        for slot in self.sidecar.registry.slots.values():
            await slot.tried.wait()

    async def disconnected(self):
        await asyncio.Event().wait()

    async def call(self, method, url):
        request = Request(self, method.encode(), *url.encode().partition(b"?")[::2], {})
        request.end()
        return await self._answer(request)

    async def status(self, url="/v1.0/state/s/k"):
        return (await self.call("GET", url)).status


@pytest.fixture
async def pod():
    pod = Pod()
    yield pod
    await pod.sidecar.registry.close()


async def test_behind_daprd_middleware_closes_the_ports_and_leaves_the_stores_serving(tmp_path):
    pod = Pod(pluggable_socket=tmp_path / "statecar.sock")
    await pod.receive({"httpPipeline": {"handlers": [{"name": "oauth"}]}})
    assert (await pod.status(), await pod.status("/v1.0/healthz")) == (404, 204)
    assert pod.sidecar.registry.slots["s"].serving
    await pod.receive({"features": [{"name": "HotReload", "enabled": False}]})  # that is daprd's
    assert await pod.status() == 204
    await pod.sidecar.registry.close()


STATE, QUERY, ACTORS = "state v1", "state v1alpha1", "actors v1"
HTTP_NEEDS = {
    "GET /v1.0/state/{store}/{key}": {STATE},
    "DELETE /v1.0/state/{store}/{key}": {STATE},
    "PATCH /v1.0/state/{store}/{key}": {STATE},
    "POST /v1.0/state/{store}": {STATE},
    "POST /v1.0/state/{store}/bulk": {STATE},
    "POST /v1.0/state/{store}/transaction": {STATE},
    "POST /v1.0-alpha1/state/{store}/query": {QUERY},
    "POST /v1.0-alpha1/state/{store}/query?metadata.actorType=T": {QUERY, ACTORS},
    "GET /v1.0/actors/{type}/{id}/state/{key}": {ACTORS},
    "POST /v1.0/actors/{type}/{id}/state": {ACTORS},
    "POST /statecar/v1/{store}/delete": {STATE},
    "POST /statecar/v1/{store}/increment": {STATE},
    "GET /statecar/v1/{store}/health": {STATE},
    "DELETE /statecar/v1/{store}/keys": {STATE},
    "DELETE /statecar/v1/{store}/keys?actorType=T": {STATE, ACTORS},
    "GET /statecar/v1/{store}/keys": {STATE, QUERY},
    "GET /statecar/v1/{store}/keys?actorType=T": {STATE, QUERY, ACTORS},
    "GET /statecar/v1/{store}/watch": {STATE, QUERY},
    "GET /statecar/v1/{store}/watch?actorType=T": {STATE, QUERY, ACTORS},
    "POST /statecar/v1/{store}/aggregate": {STATE, QUERY},
    "POST /statecar/v1/{store}/aggregate?actorType=T": {STATE, QUERY, ACTORS},
    "POST /v1.0-alpha1/lock/{store}": {"lock v1alpha1"},
    "POST /statecar/v1/{store}/renew": {"lock v1alpha1"},
    "POST /v1.0-alpha1/unlock/{store}": {"unlock v1alpha1"},
    "GET /v1.0/metadata": {"metadata v1"},
    "PUT /v1.0/metadata/{name}": {"metadata v1"},
    "POST /v1.0/shutdown": {"shutdown v1"},
    "GET /v1.0/healthz": set(),
    "GET /v1.0/healthz/outbound": set(),
}


@pytest.mark.parametrize("api", [" ".join(api.value) for api in Api])
async def test_each_http_route_needs_its_apis(pod, api):
    paths = ControlApp().openapi()["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    aliases = {f"PUT {route.path}" for route in ROUTES if "POST" in route.methods}
    assert served - aliases == {route.partition("?")[0] for route in HTTP_NEEDS}

    await pod.receive(denying(f"{api} http"))
    denied = set()
    for route in HTTP_NEEDS:
        reply = await pod.call(*route.format(store="s", key="k", type="T", id="1", name="n").split())
        if reply.status == 404:
            assert json.loads(reply.body)["details"][0]["reason"] == "API_DENIED"
            denied.add(route)
    assert denied == {route for route, needs in HTTP_NEEDS.items() if api in needs}


async def test_with_no_good_configuration_nothing_is_served_and_the_pod_is_not_ready(pod):
    pod.sidecar.policy.apply(Snapshot([Assignment(MEMORY)]))  # from an operator that knows of none
    assert await pod.status() == 500
    for spec, cause in ((None, b"not in this namespace"), ({"api": {"deny": []}}, b"unknown field `deny`")):
        await pod.receive(spec)
        reply = await pod.call("GET", "/v1.0/state/s/k")
        assert (reply.status, b"rules" in reply.body, cause in reply.body) == (400, True, True)
        assert [await pod.status(f"/v1.0/healthz{end}") for end in ("", "/outbound")] == [500, 204]
    await pod.receive({})
    assert [await pod.status(), await pod.status("/v1.0/healthz")] == [204, 204]


@pytest.mark.parametrize("later", [None, {"api": {"deny": []}}], ids=["deleted", "invalid"])
async def test_the_last_good_configuration_stays_in_force(pod, later):
    await pod.receive(denying("actors v1 http"))
    await pod.receive(later)
    assert [await pod.status(), await pod.status("/v1.0/actors/T/1/state/k")] == [204, 404]
    await pod.receive({})
    assert await pod.status("/v1.0/actors/T/1/state/k") == 204


async def test_an_open_watch_ends_once_it_is_denied(pod):
    await pod.receive({})
    reply, chunks = await pod.call("GET", "/statecar/v1/s/watch"), []
    await pod.receive(denying("state v1 http"))
    await pod.sidecar.service.write("s", [Change("secret", b"1")])

    async def write(chunk):
        chunks.append(chunk)

    await reply.stream(write)
    assert (b"API_DENIED" in chunks[-1], b"secret" in b"".join(chunks)) == (True, False)


@pytest.mark.parametrize(
    ("listed", "status"), [("state.in-memory", 400), ("state.in-memory/v1", 400), ("state.in-memory/v2", 204)]
)
async def test_a_denied_component_stops_serving(pod, listed, status):
    await pod.receive({})
    await pod.receive({"components": {"deny": [listed]}})
    assert await pod.status() == status


async def test_a_denied_type_is_not_served_as_the_last_good_definition(pod):
    bad_edit = Definition(name="s", type="state.redis", problem=Problem("MissingSecret", "no such Secret"))
    await pod.receive({}, Assignment(bad_edit, MEMORY))
    assert await pod.status() == 204
    await pod.receive({"components": {"deny": ["state.in-memory"]}}, Assignment(bad_edit, MEMORY))
    assert await pod.status() == 400


async def test_tracing_follows_the_configuration(pod, stack, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address, received = stack.enter_context(http_collector())
    otel = {"endpointAddress": address, "protocol": "http", "isSecure": False}
    await pod.receive({"tracing": {"samplingRate": "1", "otel": otel}})
    assert b"traceparent" in dict((await pod.call("GET", "/v1.0/state/s/k")).headers)
    await pod.receive({})
    assert b"traceparent" not in dict((await pod.call("GET", "/v1.0/state/s/k")).headers)
    _, _, request = await asyncio.to_thread(received.get, timeout=60)
    assert [span.name for span in spans_of(request)] == ["GET /v1.0/state/{store}/{key}"]


@pytest.fixture
def start_with(start_sidecar, tmp_path):
    def start(spec, *flags):
        write_manifests(tmp_path / "config.yaml", {"kind": "Configuration", "spec": spec})
        store = component("s", "state.in-memory", actorStateStore="true")
        return start_sidecar(store, flags=["--config", tmp_path / "config.yaml", *flags])

    return start


@pytest.mark.parametrize(
    ("access", "allowed"),
    [
        (
            {"denied": rules("state v1 grpc", "shutdown v1 grpc")},
            {
                "QueryStateAlpha1",
                "GetActorState",
                "ExecuteActorStateTransaction",
                "GetMetadata",
                "SetMetadata",
                "TryLockAlpha1",
                "UnlockAlpha1",
            },
        ),
        (
            {"allowed": rules("state v1alpha1 grpc", "metadata v1 grpc")},
            {"QueryStateAlpha1", "GetMetadata", "SetMetadata"},
        ),
    ],
    ids=["denied", "allowed"],
)
def test_each_grpc_method_needs_its_api(start_with, access, allowed):
    sidecar = start_with({"api": access})
    names = {path.decode().rpartition("/")[2] for path in METHODS if path.startswith(b"/dapr.")}
    with contextlib.closing(GrpcApi(sidecar)) as api:

        def is_denied(name, request):
            try:
                api.call(name, request)
            except ApiError as error:
                return (error.status, error.reason) == ("UNIMPLEMENTED", "API_DENIED")
            return False

        denied = {name for name in names if is_denied(name, pb.Empty())}
        of_actors = pb.QueryStateRequest(store_name="s", query="{}", metadata={"actorType": "T"})
        assert is_denied("QueryStateAlpha1", of_actors) == ("GetActorState" not in allowed)
        assert not is_denied("/grpc.health.v1.Health/Check", pb.Empty())
    assert names - denied == allowed
    assert sidecar.http.get("/v1.0/state/s/k").status_code == 204


def test_a_file_also_governs_the_public_port_the_log_and_metrics(start_with):
    spec = denying("metadata v1 http") | {name: APPLIED[name] for name in ("logging", "metrics")}
    sidecar = start_with(spec, "--dapr-public-port", public := free_port())
    assert sidecar.http.get(f"http://127.0.0.1:{public}/v1.0/metadata").status_code == 404
    assert sidecar.http.get("/v1.0/state/s/k").status_code == 204
    assert ("HTTP API called" in sidecar.log, sidecar.metrics()) == (True, "")
