"""An install under quotas that demand every limit, with the chart's PriorityClass and NetworkPolicies."""

import json

import pytest
import yaml

from statecar_operator.kube.client import path
from tests.e2e.apps import EXAMPLE, Shop, pod, sidecar_of
from tests.e2e.cluster import HOME, eventually, plugin, run
from tests.e2e.network_policies import Peer, allows, required_calls

HARD = {"limits.cpu": "16", "limits.memory": "16Gi", "requests.cpu": "16", "requests.memory": "16Gi"}
APPS = "quota"
POLICIES = {"enabled": True, "namespacesDenyingIngress": [APPS], "namespacesDenyingEgress": [APPS]}


def limited(name):
    body = pod(name)
    body["spec"]["containers"][0]["resources"] = {
        "requests": {"cpu": "10m"},
        "limits": {"cpu": "300m", "memory": "64Mi"},
    }
    return body


def set_quota(cluster, namespace):
    cluster.delete("resourcequotas", namespace, "all")
    cluster.create("resourcequotas", namespace, {"metadata": {"name": "all"}, "spec": {"hard": HARD}})
    eventually(lambda: cluster.find("resourcequotas", namespace, "all")["status"].get("used"), "the quota")


def cpu_limit(shop):
    response = shop.dry_run(limited("dry-run"))
    return response.status == 201 and sidecar_of(json.loads(response.data))["resources"]["limits"].get("cpu")


@pytest.fixture(scope="module")
def shop(installed):
    cluster = installed
    with Shop(cluster, APPS) as shop:
        assert cpu_limit(shop) is None
        for namespace in (HOME, APPS):
            set_quota(cluster, namespace)
        try:
            cluster.install(priorityClass={"create": True}, networkPolicy=POLICIES)
            yield shop
        finally:
            cluster.delete("resourcequotas", HOME, "all")


@pytest.fixture(scope="module")
def app(shop):
    return shop.run(limited("app"))[0]


def test_the_operator_runs_with_its_priority_and_passes_helm_test_and_check(shop):
    assert [each["spec"]["priority"] for each in shop.cluster.replicas()] == [1_000_000] * 2
    assert b"must specify limits.cpu" in shop.dry_run(pod("unlimited")).data
    assert "Succeeded" in run("helm", "test", "statecar", "--namespace", HOME).stdout
    failed = [each for each in plugin("check")[1]["findings"] if each["result"] == "failed"]
    assert [each for each in failed if "webhook" in json.dumps(each) or "quota" in json.dumps(each)] == []


def test_an_app_and_its_backups_run(shop, app, tmp_path):
    assert app.save("kept", 7) == 204
    assert cpu_limit(shop) == "500m"
    file = tmp_path / "backup.jsonl"
    run("kubectl", "statecar", "backup", "statestore", file, "--app-id=shop", f"--namespace={APPS}")
    assert '"kept"' in file.read_text()
    *_, cron_job = yaml.safe_load_all((EXAMPLE / "backup.yaml").read_text())
    nightly = cron_job["spec"]["jobTemplate"]["spec"]["template"]
    nightly["metadata"]["name"] = "nightly"
    assert shop.dry_run(nightly).status == 201


def test_a_limit_ranges_default_is_kept(shop, app):
    limits = [{"type": "Container", "default": {"cpu": "400m"}, "max": {"cpu": "400m"}}]
    shop.cluster.create("limitranges", APPS, {"metadata": {"name": "small"}, "spec": {"limits": limits}})
    try:
        eventually(lambda: cpu_limit(shop) == "400m", "the LimitRange's default")
    finally:
        shop.cluster.delete("limitranges", APPS, "small")


def test_the_stored_policies_allow_the_calls_of_the_running_pods(shop, app):
    """The rules are evaluated here, as the cluster under test may not enforce them."""
    cluster = shop.cluster
    policies = cluster.call("GET", "/apis/networking.k8s.io/v1/networkpolicies")["items"]
    [api_server] = cluster.call(
        "GET", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
    )["ports"]
    operator, sidecar = cluster.replicas()[0], cluster.call("GET", path("pods", APPS, app.name))
    calls = required_calls(operator, sidecar, cluster.find("services", HOME, "statecar"), api_server["port"])
    assert len(policies) == 3
    assert [call for call in calls if not allows(policies, *call)] == []
    assert not allows(policies, Peer(APPS, {"app": "redis"}), Peer.of(operator), 9444)
