"""The real operator and real sidecars on loopback, around an API server in memory."""

import asyncio
import base64
import contextlib
import copy
import json
import ssl
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import msgspec

from statecar.components.sources import wire
from statecar_operator import names
from statecar_operator.replica.lifecycle import Replica
from statecar_operator.tls import pki
from tests.monitoring import chart
from tests.operator.fake_api import FakeApi
from tests.operator.samples import BESIDE_DAPR, with_daprd
from tests.support.processes import Server, free_port, is_listening, wait_until
from tests.support.sidecar import clean_environment

DAY = 86400
CONFIG = msgspec.structs.replace(BESIDE_DAPR, issue_certificates=False)
RUNNING = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}


class Api(FakeApi):
    """Adds what a whole replica asks for, and lets the test's thread edit while the replica's reads."""

    def __init__(self):
        super().__init__()
        self._lock = threading.RLock()

    def put(self, *arguments):
        with self._lock:
            return super().put(*arguments)

    def remove(self, *arguments):
        with self._lock:
            return super().remove(*arguments)

    async def list(self, url, labels="", *_):
        with self._lock:
            items, version = await super().list(url)
        label, _, value = labels.partition("=")
        chosen = [
            item for item in items if item["metadata"].get("labels", {}).get(label) == (value or "true")
        ]
        return chosen if labels else items, version

    list_if_served = list

    async def call(self, method, url, body=None):
        if method == "GET":
            return {"resources": [{"name": "components"}, {"name": "resiliencies"}]}
        return {} if url.endswith("/events") else await super().call(method, url, body)


class Operator:
    """One replica, on a thread. Its fixed ports become free ones on loopback."""

    def __init__(self, api):
        self._api = api
        fixed = (names.PROBE_PORT, names.ADMISSION_PORT, names.STREAM_PORT, names.REPORT_PORT)
        self.ports = {port: free_port() for port in fixed}
        self._secret = pki.renew({}, ["localhost"], datetime.now(UTC) - timedelta(100), 3650 * DAY, DAY)
        self.trust = self._secret["ca.crt"].decode()
        self._tls = ssl.create_default_context(cadata=self.trust)
        self.give_certificate(days_old=0, days_left=1)
        api.put("secrets", {"metadata": {"name": names.SEAL_SECRET}}, chart.HOME)
        pod = copy.deepcopy(chart.rendered("Deployment")[0]["spec"]["template"])
        pod["metadata"]["name"] = "statecar-0"
        for port in pod["spec"]["containers"][0]["ports"]:
            port["containerPort"] = self.ports[port["containerPort"]]
        api.put("pods", pod | {"status": RUNNING}, chart.HOME)

    def give_certificate(self, *, days_old, days_left):
        issued, hosts = datetime.now(UTC) - timedelta(days_old), [*CONFIG.host_names, "localhost"]
        without_leaf = self._secret | {"tls.crt": b""}
        content = pki.renew(without_leaf, hosts, issued, 3650 * DAY, (days_old + days_left) * DAY)
        data = {name: base64.b64encode(value).decode() for name, value in content.items()}
        self._api.put("secrets", {"metadata": {"name": CONFIG.tls_secret}, "data": data}, chart.HOME)

    def start(self):
        ports = self.ports

        class OnLoopback(asyncio.SelectorEventLoop):
            def create_server(self, protocol, _host, port, **options):
                return super().create_server(protocol, "127.0.0.1", ports[port], **options)

        async def serve():
            running = asyncio.create_task(Replica(self._api, CONFIG, "statecar-0").run())
            await asyncio.to_thread(self._stopping.wait)
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running

        def run():
            with asyncio.Runner(loop_factory=OnLoopback) as runner:
                runner.run(serve())

        self._stopping = threading.Event()
        self._thread = threading.Thread(target=run)
        self._thread.start()
        wait_until(lambda: is_listening(ports[names.REPORT_PORT]), 120, "the operator being ready")

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def admit(self, namespace, pod):
        """The pod as the webhook leaves it, or None if it is refused."""
        review = {"request": {"uid": "1", "namespace": namespace, "object": pod}}
        url = f"https://localhost:{self.ports[names.ADMISSION_PORT]}/pods"
        answer = httpx.post(url, json=review, verify=self._tls, trust_env=False, timeout=60).json()[
            "response"
        ]
        if not answer["allowed"]:
            return None
        pod = copy.deepcopy(pod)
        for edit in json.loads(base64.b64decode(answer["patch"])):
            _, part, field = edit["path"].split("/")
            pod[part][field] = edit["value"]
        return pod

    async def call_with_an_expired_token(self):
        async with wire.connect(
            "localhost", self.ports[names.STREAM_PORT], self.trust, "localhost"
        ) as channel:
            await channel.send(wire.Hello("shop/gone", ""))
            await channel.receive(msgspec.json.Decoder(wire.Refusal))


def app_pod(app_id, more):
    annotations = {"statecar.io/enabled": "true", "statecar.io/app-id": app_id} | more
    return {
        "metadata": {"name": f"{app_id}-0", "annotations": annotations},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
    }


class App(Server):
    """A pod that passed the webhook, and the process of its sidecar."""

    def __init__(self, folder, api, operator, namespace, app_id, *, daprd_port=None):
        self.namespace, self.app_id = namespace, app_id
        annotations = {f"statecar.io/{name}-port": str(free_port()) for name in ("metrics", "grpc")}
        self.grpc_port = annotations["statecar.io/grpc-port"]
        if daprd_port:
            annotations |= {"dapr.io/enabled": "true", "dapr.io/app-id": app_id}
        pod = app_pod(app_id, annotations)
        if daprd_port:
            pod = with_daprd(pod)
            pod["metadata"]["labels"] = {"dapr.io/sidecar-injected": "true", "dapr.io/app-id": app_id}
            pod["spec"]["containers"][-1]["ports"] = [{"name": "dapr-metrics", "containerPort": daprd_port}]
        pod = api.put("pods", operator.admit(namespace, pod) | {"status": RUNNING}, namespace)
        [sidecar] = pod["spec"]["initContainers"]

        folder = folder / f"{namespace}-{app_id}"
        folder.mkdir()
        (folder / "token").write_text(f"{namespace}/{app_id}-0")
        environment = {
            "NAMESPACE": namespace,
            wire.ADDRESS_VARIABLE: f"localhost:{operator.ports[names.STREAM_PORT]}",
            wire.CA_VARIABLE: operator.trust,
            wire.TOKEN_VARIABLE: str(folder / "token"),
            wire.CACHE_VARIABLE: str(folder),
            "DAPR_COMPONENTS_SOCKETS_FOLDER": ".",
        }
        port = free_port()
        # The pods share one address, so the ports that no annotation sets are overridden.
        command = [sys.executable, "-m", *sidecar["command"], *sidecar["args"], f"--dapr-http-port={port}"]
        command += [f"--dapr-public-port={free_port()}", "--dapr-public-listen-address=127.0.0.1"]
        command += ["--metrics-listen-address=127.0.0.1"]
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        super().__init__(command, port, folder, env=clean_environment(**environment), ready=self._is_ready)

    def _is_ready(self):
        return self.http.get("/v1.0/healthz/outbound").is_success


def daprds_metrics():
    """What a daprd serves under the names that Statecar has too: slow failures, and a vast memory."""
    labels, calls = 'app_id="ledger",namespace="bank",component="of-daprd",operation="get"', time.time() * 10
    lines = ["process_resident_memory_bytes 1e15"]
    lines += [f'dapr_error_code_total{{app_id="of-daprd",error_code="ERR_STATE_GET"}} {calls}']
    for success in ("true", "false"):
        own = f'{labels},success="{success}"'
        lines += [f"dapr_component_state_count{{{own}}} {calls}"]
        lines += [
            f'dapr_component_state_latencies_bucket{{{own},le="{bound}"}} {count}'
            for bound, count in (("1000", 0), ("2000", calls), ("+Inf", calls))
        ]
    return "\n".join(lines) + "\n"


@contextlib.contextmanager
def http_front(api):
    """Lists the pods for Prometheus's discovery, and stands in for daprd's metrics port. Gives its port."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            route, _, query = self.path.partition("?")
            self.send_response(200)
            self.send_header("Content-Type", "text/plain" if route == "/metrics" else "application/json")
            self.end_headers()
            if route == "/metrics":
                self.wfile.write(daprds_metrics().encode())
            elif "watch=true" in query:
                closing.wait()
            else:
                pods, version = asyncio.run(api.list(route))
                listing = {"apiVersion": "v1", "kind": "PodList", "items": pods}
                self.wfile.write(
                    json.dumps(listing | {"metadata": {"resourceVersion": str(version)}}).encode()
                )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", free_port()), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            closing.set()
            server.shutdown()
