"""A file that does not load stops a store's writes only if the edit may be meant to stop them."""

import contextlib

import pytest

from tests.sidecar.editing import EditedStore
from tests.support.api import READ_ONLY, refused
from tests.support.sidecar import Sidecar

BROKEN = "  - {name: ttlInSeconds, value: '60'\n"
ON = "  - name: readOnly\n    value: 'true'\n"
KEY = "  - {name: primaryEncryptionKey, secretKeyRef: {name: key}}\n"
FROM_SECRET = "  - name: readOnly\n    secretKeyRef: {name: FROZEN}\nauth: {secretStore: env}\n"
DEPLOYMENT = """apiVersion: apps/v1
kind: Deployment
metadata:
  name: STORE
spec:
  template:
    spec:
      containers:
      - volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
"""


def store(items="", name="STORE", kind="state.in-memory"):
    head = f"apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata:\n  name: {name}\n"
    return f"{head}spec:\n  type: {kind}\n  metadata:\n  - name: keyPrefix\n    value: a\n{items}"


def other(items):
    return "---\n" + store(items, "STORE-reports")


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    secrets = {"type": "secretstores.local.env", "version": "v1"}
    env = {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Component",
        "metadata": {"name": "env"},
        "spec": secrets,
    }
    variables = {"FROZEN": "false", "THAWED": "true", "readonly": "5"}
    with Sidecar(tmp_path_factory.mktemp("broken"), env, env=variables) as sidecar:
        yield sidecar


def with_item(items):
    return store(items), store(BROKEN + items)


def as_list(*documents):
    entries = ("- " + document.rstrip().replace("\n", "\n  ") + "\n" for document in documents)
    return "apiVersion: v1\nkind: List\nitems:\n" + "".join(entries)


UNRELATED = {
    "in a List": (store(), as_list(store(BROKEN), store(ON, "STORE-reports"))),
    "no value": with_item("  - name: readOnly\n    value:\n"),
    "value first": with_item("  - value: 'false'\n    name: readOnly\n"),
    "empty value": with_item("  - name: readOnly\n    value: ''\n"),
    "variable": with_item("  - name: readOnly\n    envRef: FROZEN\n"),
    "secret": with_item(FROM_SECRET),
    "a secret of that name": with_item(
        "  - name: maxScanKeys\n    secretKeyRef:\n      name: readonly\nauth: {secretStore: env}\n"
    ),
    "a field of the wrong type": (
        store("  - {name: readOnly, value: 'false'}\n"),
        store("  - {name: readOnly, value: 'false'}\n  initTimeout: [5]\n"),
    ),
    "its secret is gone": (store(FROM_SECRET), store(FROM_SECRET.replace(": env", ": vanished"))),
    "a Deployment of its name": (store() + "---\n" + DEPLOYMENT, store(BROKEN) + "---\n" + DEPLOYMENT),
    "another store's secret has its name": (
        store(),
        store() + other(ON + KEY.replace("name: key", "name: STORE") + BROKEN),
    ),
    "no separator": (store(), store() + other(ON + KEY).removeprefix("---\n")),
    "it lost its name": (store() + other(ON), store(name="") + other(ON)),
}
MEANT = {
    "in a List": (store(), as_list(store(ON), store(BROKEN, "STORE-reports"))),
    "value first": (store(), store("  - value: 'true'\n    name: readOnly\n" + BROKEN)),
    "another variable": (
        store("  - {name: readOnly, envRef: FROZEN}\n"),
        store("  - {name: readOnly, envRef: THAWED}\n" + BROKEN),
    ),
    "a new secret": (store(), store(BROKEN + FROM_SECRET)),
    "a value for a secret": (store(FROM_SECRET), store(ON + BROKEN)),
    "a field of the wrong type": (store(), store(ON + "  initTimeout: [5]\n")),
    "no dash": (store(), store("    value: 'false'\n    name: readOnly\n    value: 'true'\n")),
    "no colon": (store(), store("  - name: readOnly\n    value 'true'\n")),
    "mistyped kind": (store(), store(ON).replace("Component", "Componnet")),
    "it lost its name": (store() + other(""), store(ON, name="") + other("")),
    "on one line": (store(), "{metadata: {name: STORE}, spec: {metadata: [{name: readOnly, value: on}"),
    "a second definition": (store(), store() + "---\n" + store(ON)),
}


@contextlib.contextmanager
def edited(sidecar, name, good, bad):
    with EditedStore(sidecar, name) as edits:
        assert edits.write(good.replace("STORE", name))["error"] is None
        assert edits.write(bad.replace("STORE", name))["error"]
        yield edits


@pytest.mark.parametrize("case", UNRELATED)
def test_writes_go_on_after_an_unrelated_slip(sidecar, key, case):
    with edited(sidecar, key, *UNRELATED[case]) as edits:
        edits.put("k", b"1")


@pytest.mark.parametrize("case", MEANT)
def test_writes_stop_if_the_edit_may_mean_it(sidecar, key, case):
    with edited(sidecar, key, *MEANT[case]) as edits, refused(READ_ONLY):
        edits.put("k", b"1")


def test_a_lock_component_is_judged_apart_from_the_store_of_its_name(sidecar, shared_redis, key):
    def take(resource):
        lock = {"resourceId": key + resource, "lockOwner": "me", "expiryInSeconds": 60}
        return sidecar.http.post(f"/v1.0-alpha1/lock/{key}", json=lock).status_code

    locks = "---\n" + store(f"  - {{name: redisHost, value: '{shared_redis.address}'}}\n", kind="lock.redis")
    with edited(sidecar, key, store() + locks, store(ON + KEY + BROKEN) + locks) as edits:
        assert take("a") == 200
        edits.write((store() + locks + ON + BROKEN).replace("STORE", key))
        assert take("b") == 403
        edits.put("k", b"1")


def test_a_restart_with_a_broken_file_judges_each_store_by_its_own_document(tmp_path):
    text = store() + other("")
    with Sidecar(tmp_path) as sidecar, edited(sidecar, "s", text, store(name="") + other(ON)) as edits:
        sidecar.stop()
        sidecar.start()
        edits.put("k", b"1")
        with refused(READ_ONLY):
            edits.api.put("s-reports", "k", b"1")
