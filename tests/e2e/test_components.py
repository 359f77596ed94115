"""Edits reach running pods, and status says what happened."""

import json
import re
import time

import pytest

from statecar_operator.kube.client import path
from tests.e2e.apps import PASSWORD, Shop, component, redis_spec
from tests.e2e.cluster import HOME, eventually, failures, plugin


@pytest.fixture(scope="module")
def shop(installed):
    with Shop(installed, "components") as shop:
        yield shop


@pytest.fixture(scope="module")
def apps(shop):
    return shop.start("one", "two")


@pytest.fixture(autouse=True)
def no_call_fails(apps):
    before = [app.load() for app in apps]
    yield
    for app, earlier in zip(apps, before, strict=True):
        assert app.load()["failures"] == earlier["failures"]
        assert app.restarts() == 0


def test_running_pods_follow_an_edit(shop, apps):
    assert [app.load()["failures"] for app in apps] == [[], []]
    shop.move_and_follow(apps, 1)
    assert apps[1].save("where", "one") == 204
    assert shop.redis("-n", "1", "hget", "shop||where", "data") == '"one"'
    assert shop.status("Serving", sidecars=2, serving=2)["status"] == "True"


def test_a_change_to_the_secret_alone_is_followed(shop, apps):
    shop.set_secret("rotating", password="not-yet-valid")
    shop.add("rotating", redis_spec(secret="rotating"))
    assert shop.status("CredentialsRefused", "rotating")["status"] == "False"
    shop.set_secret("rotating", password=PASSWORD + "\n")
    shop.status("Serving", "rotating", serving=2, observedGeneration=1)
    assert [app.save("key", 1, "rotating") for app in apps] == [204, 204]

    shop.cluster.delete("components", shop.namespace, "rotating")
    eventually(lambda: all(app.get("key", "rotating")[0] == 400 for app in apps), "the store stopping")


def test_unrelated_changes_open_no_connection_and_write_no_status(shop, apps):
    shop.status("Serving", sidecars=2, serving=2)

    def clients():
        listed = shop.redis("client", "list").splitlines()
        return {re.match(r"id=(\d+)", line)[1] for line in listed if "addr=127.0.0.1" not in line}

    before, events = clients(), len(shop.events())
    labels = {"metadata": {"labels": {"touched": "yes"}}}
    version = shop.cluster.patch("components", shop.namespace, "statestore", labels)["metadata"][
        "resourceVersion"
    ]
    shop.cluster.patch("secrets", shop.namespace, "redis", {"stringData": {"unrelated": "key"}} | labels)
    shop.add("unrelated", {"type": "state.in-memory"})
    shop.status("Serving", "unrelated", serving=2)
    time.sleep(3)  # longer than a recount takes to be written
    assert before
    assert clients() <= before
    assert (
        shop.cluster.find("components", shop.namespace, "statestore")["metadata"]["resourceVersion"]
        == version
    )
    assert len(shop.events()) == events


def test_once_one_sidecar_has_moved_the_others_leave_the_old_place(shop, apps):
    shop.add("moving", redis_spec())
    shop.status("Serving", "moving", serving=2)
    assert apps[1].save("key", "old", "moving") == 204
    spec = redis_spec(redisDB="5", leaveDataBehind="true")
    spec["metadata"][0] = {"name": "redisHost", "envRef": "HOST"}
    shop.edit(spec, "moving")
    shop.status("Unreachable", "moving", serving=1)
    assert apps[0].get("key", "moving")[0] == 204
    eventually(lambda: apps[1].get("key", "moving")[0] == 500, "the second pod leaving the old place")
    assert apps[1].save("key", "lost", "moving") == 500
    assert shop.redis("hget", "shop||key", "data") == '"old"'
    shop.cluster.delete("components", shop.namespace, "moving")


def test_status_names_the_fix_before_any_pod_is_involved(shop):
    cases = {
        "type": ({"type": "state.reddis"}, "UnknownType", "did you mean state.redis?"),
        "field": ({"type": "state.redis"}, "MissingField", "add redisHost"),
        "secret": (redis_spec(secret="later"), "MissingSecret", 'create the Secret "later"'),
        "key": (redis_spec(key="passwd"), "MissingSecretKey", 'add the key "passwd"'),
    }
    shop.add("events", {"type": "pubsub.redis", "version": "v1", "metadata": []})
    for name, (spec, _, _) in cases.items():
        shop.add(name, spec, scopes=["nobody"])
    for name, (_, reason, fix) in cases.items():
        assert fix in shop.status(reason, name)["message"]

    shop.set_secret("later", password="anything")
    assert shop.status("Valid", "secret", sidecars=0)["status"] == "True"
    other = shop.cluster.find("components", shop.namespace, "events")
    assert "status" not in other
    assert other["metadata"].keys().isdisjoint({"annotations", "finalizers"})
    for name in cases:
        shop.cluster.delete("components", shop.namespace, name)


def test_apply_warns_of_a_mistyped_name(shop):
    manifest = json.dumps(component("typo", redis_spec(redisUsernam="me")))
    done = shop.kubectl("apply", "--dry-run=server", "-f", "-", stdin=manifest)
    assert 'metadata "redisusernam" is unknown: did you mean redisUsername?' in done.stderr


def test_scopes_are_followed(shop, apps):
    shop.add("scoped", {"type": "state.in-memory"}, scopes=["shop"])
    eventually(lambda: apps[0].save("key", 1, "scoped") == 204, "the store arriving")
    shop.edit({}, "scoped", scopes=["another"])
    eventually(lambda: all(app.get("key", "scoped")[0] == 400 for app in apps), "the store stopping")


def test_a_resiliency_reaches_the_sidecar(shop, apps):
    spec = {
        "policies": {},
        "targets": {"components": {"statestore": {"outbound": {"retry": "neverDefined"}}}},
    }
    body = {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Resiliency",
        "metadata": {"name": "policy"},
        "spec": spec,
    }
    bad = body | {"spec": {"policies": {"timeouts": {"short": "soon"}}}}
    warned = shop.cluster.request("POST", path("resiliencies", shop.namespace), bad, dryRun="All")
    assert "must be a duration" in warned.headers["Warning"]
    shop.cluster.create("resiliencies", shop.namespace, body)
    eventually(
        lambda: "neverDefined" in shop.cluster.log(shop.namespace, "one", "daprd"), "the sidecar's warning"
    )


def test_a_bad_edit_leaves_old_and_new_pods_on_the_last_good_store(shop, apps):
    good = shop.cluster.find("components", shop.namespace, "statestore")
    assert apps[0].save("kept", 7) == 204
    shop.edit(redis_spec(host="no-such-service:6379"))
    assert "no-such-service" in shop.status("Unreachable", serving=0)["message"]
    [late] = shop.start("late")
    assert [app.get("kept") for app in (*apps, late)] == [(200, "7")] * 3
    assert late.load()["failures"] == []

    _, status = plugin("status", "-n", shop.namespace)
    stores = {
        pod["name"]: store
        for pod in status["pods"]
        for store in pod["stores"]
        if store["name"] == "statestore"
    }
    generation = good["metadata"]["generation"]
    assert {
        name: (store["servingGeneration"], store["wantedGeneration"]) for name, store in stores.items()
    } == (dict.fromkeys(("one", "two", "late"), (generation, generation + 1)))
    # These pods have also lost the stores that earlier tests took away.
    failed = [message for message in failures(shop.namespace) if "has lost the store" not in message]
    assert failed == ["components/statestore is not Ready: Unreachable"]
    assert [event["type"] for event in shop.events() if event["reason"] == "Unreachable"] == ["Warning"]

    shop.edit(good["spec"])
    shop.status("Serving", sidecars=3, serving=3)
    shop.cluster.delete("pods", shop.namespace, "late")


def test_a_named_kubernetes_secret_store_is_followed(shop, apps):
    shop.add("own", {"type": "secretstores.kubernetes", "version": "v1", "metadata": []})
    shop.add("by-name", redis_spec(), auth={"secretStore": "own"})
    shop.status("Serving", "by-name", serving=2)
    for name in ("by-name", "own"):
        shop.cluster.delete("components", shop.namespace, name)


def test_no_secret_shows(shop, apps):
    texts = [
        shop.kubectl("get", "components,events,pods", "-o", "json").stdout,
        json.dumps(plugin("status", "-A")),
    ]
    texts += [shop.cluster.log(shop.namespace, app.name, "daprd") for app in apps]
    texts += [
        shop.cluster.log(HOME, each["metadata"]["name"], "operator") for each in shop.cluster.replicas()
    ]
    for text in texts:
        assert len(text) > 50
        assert PASSWORD not in text
        assert "not-yet-valid" not in text
