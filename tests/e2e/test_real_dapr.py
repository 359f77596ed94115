"""Pods with both sidecars, under Dapr's own injector, operator and Sentry.

DAPR_CHART is the path of Dapr's Helm chart. DAPR_IMAGE has /daprd, /injector, /operator and /sentry.
"""

import json
import os

import pytest

from statecar_operator.injection.containers import all_containers, mount_at, variable_of
from tests.e2e.apps import PROBE_APP, Shop, behind_daprd, component, configuration, pod, redis_spec
from tests.e2e.cluster import HOME, eventually, failures, plugin, run

CHART, IMAGE = os.environ.get("DAPR_CHART"), os.environ.get("DAPR_IMAGE")
pytestmark = pytest.mark.skipif(not (CHART and IMAGE), reason="set DAPR_CHART and DAPR_IMAGE")

WEBHOOKS = "mutatingwebhookconfigurations"
SAVES_AS_IT_STOPS = PROBE_APP.replace(
    "os._exit(0)",
    '(time.sleep(2), sidecar("POST", "/v1.0/state/statestore", [{"key": "last", "value": 1}]), os._exit(0))',
)


def dapr_pod(name, app_id="shop", *, statecar=True, more=None, **options):
    annotations = {"enabled": "true", "app-id": app_id, "sidecar-seccomp-profile-type": "RuntimeDefault"}
    annotations = {f"dapr.io/{name}": value for name, value in (annotations | (more or {})).items()}
    return pod(name, annotations=annotations | {"statecar.io/enabled": str(statecar)}, **options)


def dry_run(shop, body):
    response = shop.dry_run(body)
    assert response.status == 201, response.data
    return {container["name"]: container for container in all_containers(json.loads(response.data)["spec"])}


@pytest.fixture(scope="module")
def shop(cluster):
    cluster.namespace(HOME)
    if cluster.find("customresourcedefinitions", "", "components.dapr.io"):
        cluster.wipe()
    image = {"image": {"name": IMAGE}}
    values = {
        "global": {"actors": {"enabled": False}, "scheduler": {"enabled": False}},
        "dapr_operator": image,
        "dapr_sentry": image,
        "dapr_sidecar_injector": image
        | {"injectorImage": {"name": IMAGE}, "sidecarDropALLCapabilities": True},
    }
    where = ("--namespace", "dapr-system")
    install = ("helm", "upgrade", "--install", "dapr", CHART, *where, "--create-namespace", "--wait")
    run(*install, "--values", "-", stdin=json.dumps(values))
    cluster.install(besideDapr=True)
    with Shop(cluster, "with-dapr") as shop:
        eventually(shop.injects, "the Service reaching a replica")
        eventually(lambda: "daprd" in dry_run(shop, dapr_pod("dry", statecar=False)), "Dapr's injector")
        shop.add("bus", redis_spec() | {"type": "pubsub.redis"})
        yield shop
    run("helm", "uninstall", "dapr", *where)
    cluster.wipe()
    run("kubectl", "delete", "-f", f"{CHART}/crds", "--ignore-not-found")


@pytest.fixture(scope="module")
def app(shop):
    """An app that has gone behind daprd by the steps of the manual."""
    old, new = shop.run(dapr_pod("old", statecar=False), dapr_pod("new"))
    assert old.save("kept", {"from": "Dapr's driver"}) == 204
    shop.cluster.delete("pods", shop.namespace, "old")
    shop.edit(behind_daprd(redis_spec()))
    eventually(lambda: '"state.statecar"' in new.call("GET", "/v1.0/metadata")[1], "daprd's reload")
    return new


def test_the_app_keeps_its_data_and_the_rest_of_dapr(app):
    assert app.get("kept") == (200, '{"from":"Dapr\'s driver"}')
    assert app.save("new", 1) == 204
    assert app.call("GET", "/v1.0/state/statestore/new", to="STATECAR_HTTP_PORT") == (200, "1")
    # daprd's own Redis driver would accept this.
    assert app.call("POST", "/v1.0/state/statestore", [{"key": "absent", "value": 1, "etag": "7"}])[0] == 409
    assert app.call("POST", "/v1.0/publish/bus/orders", {"id": 1})[0] == 204
    assert set(app.restart_counts().values()) == {0}


def test_calls_resume_after_a_restart_of_statecar(app):
    app.call("POST", "/v1.0/shutdown", to="STATECAR_HTTP_PORT")
    eventually(lambda: app.restart_counts()["statecar"], "Statecar's restart")
    eventually(lambda: app.save("again", 1) == 204, "calls resuming")
    assert app.restart_counts()["daprd"] == 0


def test_a_native_daprd_starts_despite_bad_stores_and_stops_before_statecar(shop, app):
    shop.add("down", behind_daprd(redis_spec(host="no-such-service:6379")), scopes=["native"])
    shop.add("mistyped", behind_daprd(redis_spec() | {"type": "state.redsi"}), scopes=["native"])
    [native] = shop.run(
        dapr_pod("native", "native", more={"enable-native-sidecar": "true"}, code=SAVES_AS_IT_STOPS)
    )
    assert (native.save("key", 1), native.save("key", 1, "down")) == (204, 500)
    assert "state.redis" in native.get("key", "mistyped")[1]
    assert list(native.restart_counts().items()) == [("statecar", 0), ("daprd", 0), ("app", 0)]
    shop.cluster.delete("pods", shop.namespace, "native")
    eventually(lambda: not shop.cluster.find("pods", shop.namespace, "native"), "the pod ending")
    assert shop.redis("HGET", "native||last", "data") == "1"
    for name in ("down", "mistyped"):
        shop.cluster.delete("components", shop.namespace, name)


def test_daprds_configuration_guards_statecars_own_port_too(shop, app):
    limit = {"type": "middleware.http.ratelimit", "version": "v1", "metadata": []}
    shop.add("limit", limit, scopes=["guarded"])
    pipeline = {"httpPipeline": {"handlers": [{"name": "limit", "type": limit["type"]}]}}
    for manifest in (
        component("middleware", pipeline, kind="Configuration"),
        configuration("denied", "state"),
    ):
        shop.cluster.create("configurations", shop.namespace, manifest)
    guarded, denied = shop.run(
        *(dapr_pod(name, "guarded", more={"config": name}) for name in ("middleware", "denied"))
    )
    assert (guarded.save("key", 1), denied.save("key", 1) == 204) == (204, False)
    for each in (guarded, denied):
        status, reply = each.call("GET", "/v1.0/state/statestore/key", to="STATECAR_HTTP_PORT")
        assert (status, "Configuration" in reply) == (404, True)
    assert failures(shop.namespace) == []
    for each in (guarded, denied):
        shop.cluster.delete("pods", shop.namespace, each.name)


def test_the_plugin_names_an_app_that_lacks_statecar(shop, app):
    shop.cluster.create("pods", shop.namespace, dapr_pod("forgotten", "cart", statecar=False))
    eventually(
        lambda: "state.statecar" in shop.cluster.log(shop.namespace, "forgotten", "daprd"), "daprd's error"
    )
    [failure] = failures(shop.namespace)
    assert "the app cart is in the scope of statestore" in failure
    assert f"{shop.namespace}/new" in plugin("status", "-n", shop.namespace)[1]["dapr"]["behind"]
    shop.cluster.delete("pods", shop.namespace, "forgotten")


@pytest.mark.parametrize("dapr_first", [True, False])
def test_another_pluggable_component_in_either_order_of_webhooks(shop, dapr_first):
    daprs = shop.cluster.find(WEBHOOKS, "", "dapr-sidecar-injector")
    body = dapr_pod("dry", more={"pluggable-components": "store"})
    body["spec"]["containers"].append(body["spec"]["containers"][0] | {"name": "store"})
    if not dapr_first:
        shop.cluster.create(WEBHOOKS, "", daprs | {"metadata": {"name": "z-dapr"}})
        shop.cluster.patch(
            WEBHOOKS, "", "dapr-sidecar-injector", {"webhooks": [daprs["webhooks"][0] | {"rules": []}]}
        )

    def in_that_order():
        named = dry_run(shop, body)
        return named["app"]["env"][0]["name"].startswith("DAPR_") == dapr_first and named

    try:
        named = eventually(in_that_order, "the order of webhooks")
    finally:
        shop.cluster.patch(WEBHOOKS, "", "dapr-sidecar-injector", {"webhooks": daprs["webhooks"]})
        shop.cluster.delete(WEBHOOKS, "", "z-dapr")
    folders = [
        (named[name], variable_of(named[name], f"DAPR_{spelling}_SOCKETS_FOLDER")["value"])
        for name, spelling in (("statecar", "COMPONENTS"), ("daprd", "COMPONENTS"), ("store", "COMPONENT"))
    ]
    assert len({mount_at(*each)["name"] for each in folders}) == 1
