"""A namespace with the example's Redis and Component, and apps to try them with."""

import contextlib
import json
import threading
from pathlib import Path

from statecar_operator.kube.client import path
from statecar_operator.names import is_ready
from tests.e2e.cluster import IMAGE, ROOT, eventually, run

EXAMPLE = ROOT / "examples/kubernetes"
PASSWORD = "only-an-example"
NEVER_SCHEDULED = [{"name": "example.com/never"}]
PROBE_APP = (Path(__file__).parent / "probe_app.py").read_text()


def pod(name, app_id="shop", *, code=PROBE_APP, annotations=None, **spec):
    if annotations is None:
        annotations = {"statecar.io/enabled": "true", "statecar.io/app-id": app_id}
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": "app",
        "image": IMAGE,
        "command": ["python", "-c", code],
        "securityContext": security,
    }
    return {
        "metadata": {"name": name, "annotations": annotations, "labels": {"app": name}},
        "spec": {"containers": [container], **spec},
    }


def redis_spec(host="redis:6379", secret="redis", key="password", **more):
    password = {"name": "redisPassword", "secretKeyRef": {"name": secret, "key": key}}
    items = [{"name": name, "value": value} for name, value in {"redisHost": host, **more}.items()]
    return {"type": "state.redis", "version": "v1", "metadata": [*items, password]}


def behind_daprd(spec):
    items = [{"name": "storeType", "value": spec["type"]}, *spec["metadata"]]
    return spec | {"type": "state.statecar", "metadata": items}


def component(name, spec, **more):
    return {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Component",
        "metadata": {"name": name},
        "spec": spec,
        **more,
    }


def configuration(name, *denied):
    rules = [{"name": api, "version": "v1", "protocol": "http"} for api in denied]
    return component(name, {"api": {"denied": rules}}, kind="Configuration")


def sidecar_of(created):
    return next((each for each in created["spec"].get("initContainers", ()) if each["name"] == "daprd"), None)


class App:
    def __init__(self, shop, name):
        self._shop = shop
        self.name = name

    def _relay(self, route, body):
        url = path("pods", self._shop.namespace, f"{self.name}:8000") + f"/proxy/{route}"
        response = self._shop.cluster.request("POST", url, body)
        return json.loads(response.data) if response.status == 200 else None

    def load(self):
        return eventually(lambda: self._relay("load", {"any": 1}), f"{self.name} answering")

    def call(self, method, route, body=None, to="DAPR_HTTP_PORT"):
        call = [method, route, body, to]
        return tuple(eventually(lambda: self._relay("call", call), f"{self.name} answering"))

    def save(self, key, value, store="statestore"):
        return self.call("POST", f"/v1.0/state/{store}", [{"key": key, "value": value}])[0]

    def get(self, key, store="statestore"):
        return self.call("GET", f"/v1.0/state/{store}/{key}")

    def restarts(self):
        found = self._shop.cluster.find("pods", self._shop.namespace, self.name)
        return found["status"]["initContainerStatuses"][0]["restartCount"]

    def restart_counts(self):
        status = self._shop.cluster.find("pods", self._shop.namespace, self.name)["status"]
        containers = (*status["initContainerStatuses"], *status["containerStatuses"])
        return {each["name"]: each["restartCount"] for each in containers}

    def restart_sidecar(self):
        before = self.restarts()
        self.call("POST", "/v1.0/shutdown")
        eventually(lambda: self.restarts() > before, "the sidecar's restart")


class Shop:
    def __init__(self, cluster, namespace):
        self.cluster = cluster
        self.namespace = cluster.namespace(namespace)
        self.kubectl("apply", "-f", EXAMPLE / "redis.yaml", "-f", EXAMPLE / "statestore.yaml")

    def __enter__(self):
        eventually(
            lambda: any(map(is_ready, self.cluster.items("pods", self.namespace, "app=redis"))), "Redis"
        )
        return self

    def __exit__(self, *_):
        self.cluster.drop_namespace(self.namespace)

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.namespace, *arguments, **options)

    def redis(self, *command, stdin=""):
        client = ("redis-cli", "--no-auth-warning", "-a", PASSWORD)
        return self.kubectl("exec", "-i", "deploy/redis", "--", *client, *command, stdin=stdin).stdout.strip()

    def start(self, *names, app_id="shop"):
        """Each sidecar has the variable HOST. It is Redis's address only in the first."""
        bodies = [pod(name, app_id) for name in names]
        for body in bodies:
            host = "redis" if body is bodies[0] else "no-such-service"
            body["metadata"]["annotations"]["statecar.io/env"] = f"HOST={host}:6379"
        return self.run(*bodies)

    def run(self, *bodies):
        apps = [
            App(self, self.cluster.create("pods", self.namespace, body)["metadata"]["name"])
            for body in bodies
        ]
        for app in apps:
            eventually(
                lambda app=app: is_ready(self.cluster.find("pods", self.namespace, app.name)), app.name
            )
            app.load()
        return apps

    def dry_run(self, body):
        return self.cluster.request("POST", path("pods", self.namespace), body, dryRun="All")

    def injects(self):
        response = self.dry_run(pod("dry-run", code=""))
        return response.status == 201 and sidecar_of(json.loads(response.data)) is not None

    @contextlib.contextmanager
    def creating_pods(self):
        """Yields a list that gets, for each pod, whether it had a sidecar; None if it was refused."""
        outcomes, done = [], threading.Event()

        def create():
            while not done.wait(0.1):
                response = self.dry_run(pod("passing", code=""))
                outcomes.append(
                    bool(sidecar_of(json.loads(response.data))) if response.status == 201 else None
                )

        thread = threading.Thread(target=create)
        thread.start()
        try:
            yield outcomes
        finally:
            done.set()
            thread.join()

    def set_secret(self, name, **data):
        if self.cluster.find("secrets", self.namespace, name):
            self.cluster.patch("secrets", self.namespace, name, {"stringData": data})
        else:
            self.cluster.create("secrets", self.namespace, {"metadata": {"name": name}, "stringData": data})

    def add(self, name, spec, **more):
        return self.cluster.create("components", self.namespace, component(name, spec, **more))

    def edit(self, spec, name="statestore", **more):
        return self.cluster.patch("components", self.namespace, name, {"spec": spec, **more})

    def status(self, reason, name="statestore", **counts):
        """Waits for this reason, at the newest generation, and returns the Ready condition."""
        seen = [None]

        def reached():
            found = self.cluster.find("components", self.namespace, name)
            status = seen[0] = found.get("status", {})
            if (
                status.get("observedGeneration") == found["metadata"]["generation"]
                and counts.items() <= status.items()
            ):
                return status["conditions"][0]["reason"] == reason and status["conditions"][0]
            return None

        try:
            return eventually(reached, f"{name} showing {reason} {counts}", 120)
        except AssertionError as error:
            raise AssertionError(f"{error}; it shows {seen[0]}") from None

    def events(self, name="statestore"):
        events = self.cluster.items("events", self.namespace)
        return [
            event
            for event in events
            if (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("Component", name)
        ]

    def move_and_follow(self, apps, database):
        """Points the Component at another Redis database, and waits until each app has left the old one."""
        assert apps[0].save("marker", "old place") == 204
        self.edit(redis_spec(redisDB=str(database), leaveDataBehind="true"))
        for app in apps:
            eventually(lambda app=app: app.get("marker")[0] == 204, f"{app.name} following the edit")
