"""An install beside Dapr's CRDs, limited to named namespaces, with a certificate of the user's own."""

import base64
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from statecar_operator.tls import pki
from tests.e2e.apps import (
    EXAMPLE,
    NEVER_SCHEDULED,
    Shop,
    behind_daprd,
    component,
    pod,
    redis_spec,
    sidecar_of,
)
from tests.e2e.cluster import HOME, ROOT, eventually, failures, helm, plugin, run

VALUES = {"namespaces": ["tenant", "short-lived"], "certificates": {"existingSecret": "own-tls"}}


def bring_own_certificate(cluster):
    hosts = [f"statecar.{HOME}.svc", f"statecar.{HOME}.svc.cluster.local"]
    content = pki.renew({}, hosts, datetime.now(UTC), 86400, 86400)
    data = {name: base64.b64encode(content[name]).decode() for name in ("ca.crt", "tls.crt", "tls.key")}
    if cluster.find("secrets", HOME, "own-tls"):
        cluster.patch("secrets", HOME, "own-tls", {"data": data})
    else:
        cluster.create("secrets", HOME, {"metadata": {"name": "own-tls"}, "data": data})
    return pki.read_certificates(content["tls.crt"])[0]


@pytest.fixture(scope="module")
def shop(cluster):
    cluster.namespace(HOME)
    if cluster.find("customresourcedefinitions", "", "components.dapr.io"):
        cluster.wipe()
    # Like Dapr's: owned by no release, without a status, and pruning unknown fields.
    crds = [yaml.safe_load(file.read_text()) for file in (ROOT / "crds").iterdir()]
    for crd in crds:
        [version] = crd["spec"]["versions"]
        version.pop("subresources", None)
        version.pop("additionalPrinterColumns", None)
        version["schema"]["openAPIV3Schema"]["properties"].pop("status", None)
        version["schema"]["openAPIV3Schema"].pop("x-kubernetes-preserve-unknown-fields", None)
    run("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump_all(crds))
    run("kubectl", "wait", "--for=condition=Established", "crd/components.dapr.io")
    bring_own_certificate(cluster)
    cluster.namespace("short-lived")
    with Shop(cluster, "tenant") as shop:
        cluster.install(besideDapr=True, **VALUES)
        eventually(shop.injects, "the Service reaching a replica")
        yield shop
    cluster.drop_namespace("short-lived")


@pytest.fixture(scope="module")
def app(shop):
    return shop.start("moved")[0]


def test_only_statecars_annotation_in_a_named_namespace_injects(shop):
    assert not sidecar_of(
        json.loads(shop.dry_run(pod("daprs", annotations={"dapr.io/enabled": "true"})).data)
    )
    assert not sidecar_of(
        shop.cluster.call("POST", "/api/v1/namespaces/default/pods", pod("far"), dryRun="All")
    )


def test_a_type_that_dapr_lacks_gets_a_warning_without_scopes(shop):
    manifest = json.dumps(component("spanner", {"type": "state.gcp.spanner"}))
    done = shop.kubectl("apply", "--dry-run=server", "-f", "-", stdin=manifest)
    assert "would stop Dapr's sidecars" in done.stderr


def test_a_mistyped_scopes_is_refused_although_daprs_crd_prunes_it(shop):
    manifest = json.dumps(component("private", redis_spec(), scope=["bank"]))
    done = shop.kubectl("apply", "--validate=false", "-f", "-", stdin=manifest, check=False)
    assert "write scopes" in done.stderr
    assert not shop.cluster.find("components", shop.namespace, "private")


def test_secrets_are_readable_only_in_the_named_namespaces(shop):
    def may(verb, namespace, name=""):
        attributes = {"verb": verb, "resource": "secrets", "namespace": namespace, "name": name}
        review = {
            "spec": {"user": f"system:serviceaccount:{HOME}:statecar", "resourceAttributes": attributes}
        }
        return shop.cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)[
            "status"
        ]["allowed"]

    assert may("get", "tenant")
    assert may("get", HOME, "own-tls")
    assert not any(
        may(verb, namespace) for verb in ("get", "list", "watch") for namespace in ("", "default", HOME)
    )
    assert not any(may(verb, "tenant") for verb in ("create", "update"))


def test_status_goes_to_events_and_the_plugin(shop, app):
    assert app.save("key", 1) == 204
    eventually(lambda: "Serving" in [event["reason"] for event in shop.events()], "an Event")
    shop.add("broken", redis_spec(secret="absent"), scopes=["shop"])
    [event] = eventually(lambda: shop.events("broken"), "an Event")
    assert (event["type"], event["reason"]) == ("Warning", "MissingSecret")
    _, status = plugin("status", "-n", "tenant")
    assert [(each["name"], each["ready"]) for each in status["components"]] == [
        ("broken", "False"),
        ("statestore", "True"),
    ]
    assert "status" not in shop.cluster.find("components", "tenant", "statestore")
    shop.cluster.delete("components", "tenant", "broken")


def test_a_pod_with_both_switches_serves_its_daprd_from_first_to_last(shop):
    shop.add("behind", behind_daprd(redis_spec()), scopes=["both", "forgotten"])
    shop.add("down", behind_daprd(redis_spec(host="no-such-service:6379")), scopes=["both"])

    def with_daprd(app_id, annotations, **spec):
        body = pod(
            app_id, annotations={"dapr.io/enabled": "true", "dapr.io/app-id": app_id} | annotations, **spec
        )
        [app] = body["spec"]["containers"]
        code = (Path(__file__).parent / "daprd_stand_in.py").read_text()
        daprd = app | {"name": "daprd", "command": ["python", "-c", code], "args": ["--app-id", app_id]}
        daprd |= {"restartPolicy": "Always", "securityContext": app["securityContext"] | {"runAsUser": 1234}}
        body["spec"]["initContainers"] = [daprd]
        app["env"] = [{"name": "DAPR_HTTP_PORT", "value": "3500"}]
        return body

    [both] = shop.run(with_daprd("both", {"statecar.io/enabled": "true"}))
    first = ("GET", "/v1.0/state/behind/first")
    eventually(lambda: both.call(*first, to="STATECAR_HTTP_PORT") == (200, '"starting"'), "the first save")
    assert list(both.restart_counts().items()) == [("statecar", 0), ("daprd", 0), ("app", 0)]

    shop.cluster.create("pods", "tenant", with_daprd("forgotten", {}, schedulingGates=NEVER_SCHEDULED))
    down, forgotten = (each for each in failures("tenant") if "lost the store broken" not in each)
    assert down.startswith("tenant/down is not Ready")
    assert "the app forgotten is in the scope of behind" in forgotten
    assert "behind daprd" in run("kubectl", "statecar", "status", "-n", "tenant").stdout

    for name in ("both", "forgotten"):
        shop.cluster.delete("pods", "tenant", name)
    eventually(lambda: not shop.cluster.find("pods", "tenant", "both"), "the pod ending")
    assert shop.redis("HGET", "both||last", "data") == '"stopping"'
    for name in ("behind", "down"):
        shop.cluster.delete("components", "tenant", name)


def test_a_certificate_from_another_ca_takes_over_without_a_gap(shop, app):
    shop.kubectl("apply", "-n", "short-lived", "-f", EXAMPLE / "statestore.yaml")
    shop.cluster.delete("namespaces", "", "short-lived")
    expiry = bring_own_certificate(shop.cluster).not_valid_after_utc.isoformat()
    names = [each["metadata"]["name"] for each in shop.cluster.replicas()]

    def served():
        assert shop.injects()
        return all(expiry in shop.cluster.log(HOME, name, "operator") for name in names)

    eventually(served, "the new certificate being served")
    assert not shop.cluster.find("secrets", HOME, "statecar-tls")

    # New replicas, so the sidecar must accept the new CA. One of their namespaces is gone.
    eventually(lambda: not shop.cluster.find("namespaces", "", "short-lived"), "the namespace going")
    shop.edit(redis_spec(host="no-such-service:6379"))
    shop.cluster.lose_every_replica()
    eventually(shop.injects, "the Service reaching a replica")
    assert shop.start("late")[0].get("key") == (200, "1")  # the last good spec needs no status
    shop.cluster.delete("pods", shop.namespace, "late")
    shop.move_and_follow([app], 1)
    assert app.load()["failures"] == []


def test_the_crds_can_be_taken_over(shop, app):
    values = VALUES | {"namespaces": ["tenant"]}
    assert "cannot be imported" in helm("upgrade", check=False, **values).stderr
    shop.cluster.install("--take-ownership", "--force-conflicts", **values)
    shop.status("Serving", serving=1)
    assert (
        "labels"
        not in shop.cluster.find("customresourcedefinitions", "", "configurations.dapr.io")["metadata"]
    )
    assert sidecar_of(json.loads(shop.dry_run(pod("daprs", annotations={"dapr.io/enabled": "true"})).data))
    assert app.load()["failures"] == []
