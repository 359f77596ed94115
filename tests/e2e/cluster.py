"""The cluster under test, through its API and through the tools that people use."""

import base64
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import kubernetes

from statecar_operator.kube.client import path
from statecar_operator.names import AUDIENCE, OPERATOR_SELECTOR, is_ready

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/statecar"
HOME = "statecar-system"
IMAGE = os.environ.get("STATECAR_IMAGE", "statecar.local/statecar:dev")
FULL_IMAGE = f"{IMAGE}-full"
RELEASE = "7516b3cd734f05fd30ed6e6ad9d747b4809b46b1"
PATIENCE = 240
MARKER = "statecar-e2e-was-here"


class NotThrowaway(Exception):
    pass


def throwaway_cluster():
    if not os.environ.get("KUBECONFIG"):
        raise NotThrowaway(
            "set KUBECONFIG to the file of a cluster that can be thrown away, or run `make e2e`"
        )
    cluster = Cluster()
    if not cluster.find("configmaps", "default", MARKER):
        if cluster.find("customresourcedefinitions", "", "components.dapr.io"):
            raise NotThrowaway(
                "this cluster has Dapr or Statecar, and this would delete every Component in it"
            )
        cluster.create("configmaps", "default", {"metadata": {"name": MARKER}})
    return cluster


def eventually(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds}s: {what}"
        time.sleep(0.25)
    return result


def run(*command, stdin=None, check=True):
    # With the virtual environment on the path, kubectl finds the plugin.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, env=environment
    )
    assert not (check and done.returncode), f"{command}:\n{done.stdout}\n{done.stderr}"
    return done


def helm(verb, *arguments, chart=CHART, check=True, **values):
    repository, _, tag = IMAGE.rpartition(":")
    values = {"image": {"repository": repository, "tag": tag}} | values
    command = ["helm", verb, "statecar", chart, "--namespace", HOME, "--values", "-", *arguments]
    return run(*command, stdin=json.dumps(values), check=check)


def plugin(*arguments):
    done = run("kubectl", "statecar", *arguments, "-o", "json", check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def failures(namespace):
    """What `check` fails in one namespace. Those of earlier tests may still be going."""
    code, report = plugin("check")
    failed = [finding["message"] for finding in report["findings"] if finding["result"] == "failed"]
    assert code == bool(failed)
    return [message for message in failed if re.match(rf"(in )?{namespace}[,/]", message)]


class Cluster:
    def __init__(self):
        settings = kubernetes.client.Configuration()
        kubernetes.config.load_kube_config(os.environ["KUBECONFIG"], client_configuration=settings)
        settings.connection_pool_maxsize = 16
        self._client = kubernetes.client.ApiClient(settings)
        self.installed_with = None

    def request(self, method, url, body=None, **query):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            url,
            query_params=list(query.items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=60)
        response.read()
        return response

    def call(self, method, url, body=None, **query):
        response = self.request(method, url, body, **query)
        assert response.status < 300, f"{method} {url}: {response.status} {response.data.decode()}"
        return json.loads(response.data or "null")

    def find(self, plural, namespace, name):
        response = self.request("GET", path(plural, namespace, name))
        assert response.status in (200, 404), response.data
        return json.loads(response.data) if response.status == 200 else None

    def items(self, plural, namespace="", labels=""):
        return self.call("GET", path(plural, namespace), labelSelector=labels)["items"]

    def create(self, plural, namespace, body):
        return self.call("POST", path(plural, namespace), body)

    def patch(self, plural, namespace, name, body):
        return self.call("PATCH", path(plural, namespace, name), body)

    def delete(self, plural, namespace, name, **query):
        assert self.request("DELETE", path(plural, namespace, name), **query).status in (200, 202, 404, 409)

    def log(self, namespace, pod, container):
        return self.request("GET", path("pods", namespace, pod) + "/log", container=container).data.decode()

    def namespace(self, name):
        """Every namespace of the tests enforces the strictest Pod Security profile."""
        if not self.find("namespaces", "", name):
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            self.create("namespaces", "", {"metadata": {"name": name, "labels": labels}})
        eventually(lambda: self.find("serviceaccounts", name, "default"), "the default service account")
        return name

    def drop_namespace(self, name):
        self.delete("namespaces", "", name)
        self.request("DELETE", path("pods", name), gracePeriodSeconds="1")

    def token(self, namespace, pod=None, audiences=(AUDIENCE,)):
        """What the kubelet would mount in that pod's sidecar."""
        spec = {"audiences": list(audiences), "boundObjectRef": pod and {"kind": "Pod", "name": pod}}
        issued = self.call("POST", path("serviceaccounts", namespace, "default") + "/token", {"spec": spec})
        return issued["status"]["token"]

    def trust(self):
        return base64.b64decode(self.find("secrets", HOME, "statecar-tls")["data"]["ca.crt"]).decode()

    def replicas(self):
        """Oldest first."""
        pods = self.items("pods", HOME, OPERATOR_SELECTOR)
        pods.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
        return pods

    def wait_for_operator(self):
        def settled():
            deployment = self.find("deployments", HOME, "statecar")
            wanted, status, pods = deployment["spec"]["replicas"], deployment["status"], self.replicas()
            return (
                status.get("observedGeneration") == deployment["metadata"]["generation"]
                and status.get("updatedReplicas", 0) == wanted == len(pods)
                and all(map(is_ready, pods))
            )

        eventually(settled, "the operator's rollout")

    def lose_every_replica(self):
        for replicas in (0, 2):
            self.patch("deployments", HOME, "statecar", {"spec": {"replicas": replicas}})
            self.wait_for_operator()

    def install(self, *arguments, chart=CHART, **values):
        if self.installed_with != (arguments, chart, values):
            self.namespace(HOME)
            helm("upgrade", "--install", *arguments, chart=chart, **values)
            self.wait_for_operator()
            self.installed_with = arguments, chart, values

    def wipe(self):
        """Removes every trace of Statecar, however it was installed."""
        self.installed_with = None
        run("helm", "uninstall", "statecar", "--namespace", HOME, "--ignore-not-found")
        manifests = helm("template").stdout
        run("kubectl", "delete", "--ignore-not-found", "-f", "-", stdin=manifests)
        self.request("DELETE", path("pods", HOME), gracePeriodSeconds="1")
        eventually(lambda: not self.replicas(), "the operator's pods ending")
        self.delete("secrets", HOME, "statecar-tls")
