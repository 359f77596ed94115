"""A real daprd, named by the variable DAPRD, on loopback. It is used like `Sidecar`."""

import os
import uuid

import httpx
import pytest

from tests.support.processes import Server, free_port, is_listening
from tests.support.sidecar import clean_environment, write_manifests

DAPRD = os.environ.get("DAPRD")
needs_daprd = pytest.mark.skipif(not DAPRD, reason="set DAPRD to the path of a daprd")
PLACEMENT = os.environ.get("PLACEMENT")


def _configuration(features, names):
    # The default announces the app by mDNS. "kubernetes" is in every build, and only formats names.
    resolution = {"component": "kubernetes"}
    if names:
        resolution = {"component": "sqlite", "configuration": {"connectionString": str(names)}}
    return {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Configuration",
        "metadata": {"name": "loopback"},
        "spec": {
            "nameResolution": resolution,
            "features": [{"name": name.lstrip("-"), "enabled": name[0] != "-"} for name in features],
        },
    }


class Daprd(Server):
    def __init__(
        self, folder, *manifests, app_id="app", flags=(), env=None, features=(), metrics=False, names=None
    ):
        """`features` are Dapr's preview features, such as ActorStateTTL; a minus turns one off.

        Those that share the file `names` can call each other.
        """
        if not DAPRD:
            pytest.skip(needs_daprd.kwargs["reason"])
        folder = folder / f"daprd-{uuid.uuid4().hex[:8]}"
        self.resources = folder / "resources"
        self.resources.mkdir(parents=True)
        self.app_id = app_id
        self.grpc_port, self.metrics_port, port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self.apply(*manifests)
        write_manifests(folder / "config.yaml", _configuration(features, names))
        command = [os.path.abspath(DAPRD), "--app-id", app_id, "--config", folder / "config.yaml"]
        command += ["--resources-path", self.resources, "--dapr-listen-addresses", "127.0.0.1"]
        command += ["--dapr-http-port", port, "--dapr-grpc-port", self.grpc_port]
        command += ["--dapr-internal-grpc-listen-address", "127.0.0.1"]
        command += ["--dapr-internal-grpc-port", free_port(), f"--enable-metrics={str(metrics).lower()}"]
        command += ["--metrics-listen-address", "127.0.0.1", "--metrics-port", self.metrics_port, *flags]
        # Without DAPR_HOST_IP it finds its own address by dialling an outside one.
        own = {"DAPR_HOST_IP": "127.0.0.1", "DAPR_COMPONENTS_SOCKETS_FOLDER": str(folder / "no-sockets")}
        environment = clean_environment(**own | (env or {}))
        super().__init__(command, port, folder, env=environment, ready=self._is_ready)

    def apply(self, *manifests):
        write_manifests(self.resources / "manifests.yaml", *manifests)

    def _is_ready(self):
        try:
            return self.http.get("/v1.0/healthz").status_code == 204 and is_listening(self.grpc_port)
        except httpx.TransportError:
            return False


class Placement(Server):
    """Dapr's placement service, which actors need, named by the variable PLACEMENT."""

    def __init__(self, folder):
        if not PLACEMENT:
            pytest.skip("set PLACEMENT to the path of Dapr's placement service")
        port = free_port()
        self.flags = ["--placement-host-address", f"127.0.0.1:{port}"]
        command = [os.path.abspath(PLACEMENT), "--listen-address", "127.0.0.1", "--port", port]
        command += ["--healthz-listen-address", "127.0.0.1", "--healthz-port", free_port()]
        command += [
            "--initial-cluster",
            f"dapr-placement-0=127.0.0.1:{free_port()}",
            "--enable-metrics=false",
        ]
        super().__init__(command, port, folder, env=clean_environment(DAPR_HOST_IP="127.0.0.1"))
