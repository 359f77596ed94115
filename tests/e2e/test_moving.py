"""The example app under load: it is backed up, moved from Redis to SQLite, and restored."""

import json
import uuid

import pytest
import yaml

from tests.e2e.apps import EXAMPLE, Shop, pod, redis_spec
from tests.e2e.cluster import IMAGE, eventually, plugin, run

KEYS = 1500
CLAIM = "counter-backups"


@pytest.fixture(scope="module")
def shop(installed):
    """The node's /tmp stands in for a shared volume, as the cluster may have no storage class."""
    name = f"statecar-e2e-{uuid.uuid4().hex[:8]}"
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = size | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/tmp"}}
    claim = size | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    installed.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": volume})
    with Shop(installed, "moving") as shop:
        shop.folder = f"/shared/{name}"
        url = f"/api/v1/namespaces/{shop.namespace}/persistentvolumeclaims"
        installed.call("POST", url, {"metadata": {"name": CLAIM}, "spec": claim})
        shop.redis(stdin="".join(f"hset counter||key-{n} data {n} version 1\n" for n in range(KEYS)))
        start_counters(shop)
        yield shop
        in_sidecar(shop, "sh", "-c", f"rm -f {shop.folder}.db*")
    installed.call("DELETE", f"/api/v1/persistentvolumes/{name}")


def start_counters(shop):
    busy = (EXAMPLE / "counter.py").read_text().replace("wait(1)", "wait(0.1)")
    shop.cluster.create(
        "configmaps", shop.namespace, {"metadata": {"name": "counter"}, "data": {"counter.py": busy}}
    )
    deployment = yaml.safe_load((EXAMPLE / "counter.yaml").read_text())
    deployment["spec"]["replicas"] = 3
    template = deployment["spec"]["template"]
    template["metadata"]["annotations"]["statecar.io/volume-mounts-rw"] = "shared:/shared"
    template["spec"]["volumes"].append({"name": "shared", "persistentVolumeClaim": {"claimName": CLAIM}})
    shop.cluster.create("deployments", shop.namespace, deployment)
    shop.status("Serving", serving=3)


def statecar(shop, *words, **options):
    return run("kubectl", "statecar", *words, "-n", shop.namespace, "--app-id", "counter", **options)


def in_sidecar(shop, *words):
    return shop.kubectl("exec", "deploy/counter", "-c", "daprd", "--", *words).stdout.strip()


def move_status(shop, phase):
    def reached():
        status = shop.cluster.find("components", shop.namespace, "statestore")["status"]
        return status.get("move", "").startswith(phase) and status["moves"][0]

    return eventually(reached, f"the move being {phase}")


def test_the_example_cronjob_writes_a_backup(shop):
    _, cronjob = yaml.safe_load_all((EXAMPLE / "backup.yaml").read_text())
    (container,) = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    container["image"] = IMAGE
    container["command"][-1] += "tail -qn1 /backups/counter-*.jsonl; rm /backups/counter-*.jsonl"
    jobs = f"/apis/batch/v1/namespaces/{shop.namespace}"
    shop.cluster.call("POST", f"{jobs}/cronjobs", cronjob)
    shop.kubectl("create", "job", "now", "--from=cronjob/counter-backup")
    eventually(
        lambda: shop.cluster.call("GET", f"{jobs}/jobs/now")["status"].get("conditions"), "the Job ending"
    )
    log = shop.kubectl("logs", "-l", "job-name=now", "-c", "backup", "--tail=50").stdout
    assert f'"keys":{KEYS + 1},' in log, log
    assert "no snapshot" not in log


def test_three_replicas_move_to_another_store_and_lose_no_count(shop):
    labels = {"dapr.io/sidecar-injected": "true", "dapr.io/app-id": "counter"}
    outsider = pod("only-daprd", annotations={}, nodeSelector={"example.com/never": "true"})
    outsider["metadata"]["labels"] = labels
    shop.cluster.create("pods", shop.namespace, outsider)
    warned = shop.kubectl("patch", "component/statestore", "--type=merge", "--dry-run=server", "-p",
                          json.dumps({"spec": redis_spec(moveTo="next")}))  # fmt: skip
    assert 'moveTo names "next", which is no state Component' in warned.stderr

    database = {"name": "connectionString", "value": f"{shop.folder}.db"}
    shop.add("next", {"type": "state.sqlite", "version": "v1", "metadata": [database]})
    shop.edit(redis_spec(moveTo="next", moveKeysPerSecond="500", holdCutover="true"))
    assert "the pod only-daprd" in move_status(shop, "Blocked")["reason"]
    shop.cluster.delete("pods", shop.namespace, "only-daprd")
    assert move_status(shop, "Ready")["keysTotal"] == KEYS + 1
    shop.edit(redis_spec(moveTo="next"))
    assert move_status(shop, "Moved")["app"] == "counter"

    assert " Moved " in shop.kubectl("get", "component/statestore").stdout
    components = plugin("status", "-n", shop.namespace)[1]["components"]
    assert [list(each["moves"]) for each in components] == [[], ["counter"]]
    reasons = {"MoveBlocked", "MoveCopying", "MoveReady", "Moved"}
    eventually(lambda: reasons <= {event["reason"] for event in shop.events()}, "an Event for each phase", 20)

    left = int(shop.redis("hget", "counter||count", "data"))
    eventually(
        lambda: int(in_sidecar(shop, "statecar", "get", "statestore", "count")) > left + 10, "counting"
    )
    pods = [each["metadata"]["name"] for each in shop.cluster.items("pods", shop.namespace, "app=counter")]
    said = [line for name in pods for line in shop.cluster.log(shop.namespace, name, "counter").splitlines()]
    counts = sorted(int(line.removeprefix("count: ")) for line in said)  # a failed call is no number
    assert len(set(counts)) == len(counts)
    assert counts[: left + 5] == list(range(1, left + 6))
    assert int(shop.redis("hget", "counter||count", "data")) == left


def test_the_plugin_backs_up_and_restores(shop, tmp_path):
    file = tmp_path / "counter.jsonl"
    assert "no snapshot" not in statecar(shop, "backup", "statestore", file).stderr
    assert (len(file.read_bytes().splitlines()), file.stat().st_mode & 0o777) == (KEYS + 3, 0o600)
    change = "statecar set statestore key-1 7; statecar set statestore key-new 7"
    in_sidecar(shop, "sh", "-ec", change)
    said = statecar(shop, "restore", "statestore", file, "--prefix=key-", "--overwrite", "--prune").stderr
    assert f"1 written, {KEYS - 1:,} already right, 1 deleted" in said
    assert in_sidecar(shop, "statecar", "get", "statestore", "key-1") == "1"

    def helpers():
        return shop.cluster.items("pods", shop.namespace, "app.kubernetes.io/name=statecar-backup")

    eventually(lambda: not helpers(), "the plugin's pods ending")
