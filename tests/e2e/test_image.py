"""The default image and the full one."""

import json

import pytest

from tests.e2e.apps import Shop, component, pod, sidecar_of
from tests.e2e.cluster import FULL_IMAGE, IMAGE, eventually

BASE = "python:3.13-slim"
MAX_ADDED_BYTES = 150_000_000
# The published base has no bytecode, so a stand-in's own counts as added.
MEASURE = ["du", "-sbx", "/"]
MEASURE_BASE = ["du", "-sbx", "--exclude=__pycache__", "/"]
SURVEY = """
import json, os, pkgutil, sys
from statecar import extras
from statecar.errors import Misconfigured
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.stores import catalog
import statecar.cli.run, statecar.telemetry.spans, statecar_operator.replica.lifecycle

failing = set()
for spec in catalog.built_in():
    try:
        spec.load_driver()
    except Misconfigured:
        failing.add(spec.extra)
for spec in REMOTE_TYPES.values():
    try:
        pkgutil.resolve_name(spec.connect)
    except ModuleNotFoundError:
        failing.add(spec.extra)
caches = [vars(module).get("__cached__") for module in list(sys.modules.values())]
print(json.dumps({
    "failing": sorted(failing),
    "absent": sorted(filter(extras.is_absent, extras.MODULES)),
    "uncompiled": [cache for cache in caches if cache and not os.path.exists(cache)],
}))
"""


@pytest.fixture(scope="module")
def shop(installed):
    with Shop(installed, "images") as shop:
        yield shop


def output_of(shop, name, image, command):
    body = pod(name, annotations={}, restartPolicy="Never", securityContext={"runAsUser": 65532})
    body["spec"]["containers"][0] |= {"image": image, "command": command}
    shop.cluster.create("pods", shop.namespace, body)
    eventually(
        lambda: shop.cluster.find("pods", shop.namespace, name)["status"]["phase"] in ("Succeeded", "Failed"),
        name,
    )
    return shop.cluster.log(shop.namespace, name, "app")


def test_the_default_image_adds_at_most_150_mb_to_its_base(shop):
    def size(name, image, command):
        [total] = [
            line for line in output_of(shop, name, image, command).splitlines() if line.endswith("\t/")
        ]
        return int(total.split()[0])

    added = size("ours", IMAGE, MEASURE) - size("base", BASE, MEASURE_BASE)
    print(f"the default image adds {added:,} bytes")
    assert MAX_ADDED_BYTES / 3 < added <= MAX_ADDED_BYTES


@pytest.mark.parametrize(
    ("name", "image", "lacked"),
    [("default", IMAGE, ["aws", "azure", "cassandra", "couchbase", "gcp"]), ("full", FULL_IMAGE, [])],
)
def test_each_image_loads_its_drivers_from_bytecode(shop, name, image, lacked):
    output = output_of(shop, name, image, ["python", "-W", "ignore", "-c", SURVEY])
    assert output.strip() == json.dumps({"failing": lacked, "absent": lacked, "uncompiled": []})


def test_a_component_that_needs_the_full_image_says_so_until_its_app_has_it(shop):
    fix = "statecar.io/sidecar-image: full"
    spec = {"type": "state.cassandra", "metadata": [{"name": "hosts", "value": "127.0.0.1"}]}
    manifest = json.dumps(component("wide", spec | {"version": "v1"}, scopes=["shop"]))
    assert fix in shop.kubectl("apply", "-f", "-", stdin=manifest).stderr
    assert fix in shop.status("Valid", "wide")["message"]

    [app] = shop.run(pod("small"))
    status, error = app.get("key", "wide")
    assert (status, fix in error) == (400, True)
    assert fix in shop.status("MissingDriver", "wide")["message"]
    assert app.save("key", 1) == 204
    shop.cluster.delete("pods", shop.namespace, "small", gracePeriodSeconds="1")

    body = pod("large")
    body["metadata"]["annotations"]["statecar.io/sidecar-image"] = "full"
    assert sidecar_of(shop.cluster.create("pods", shop.namespace, body))["image"] == FULL_IMAGE
    shop.status("Unreachable", "wide")  # the driver ran, and found no server
