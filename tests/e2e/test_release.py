"""An upgrade from the last release, whose code runs from a ConfigMap in the full image under test."""

import base64
import io
import json
import zipfile

from statecar_operator.names import WEBHOOKS, is_ready
from tests.e2e.apps import Shop, configuration, pod, redis_spec, sidecar_of
from tests.e2e.cluster import FULL_IMAGE, HOME, RELEASE, ROOT, eventually, failures, helm, plugin, run

CODE = "/release"
UNPACK = """
import sys, tempfile, zipfile
sys.path.insert(0, tempfile.mkdtemp())
zipfile.ZipFile("/release/code.zip").extractall(sys.path[0])
"""
VOLUME = {"name": "release", "configMap": {"name": "release"}}


def checked_out(folder):
    run("git", "-C", ROOT, "archive", "--output", folder / "all.tar", RELEASE)  # needs the whole history
    run("tar", "-C", folder, "-xf", folder / "all.tar")
    deployment = folder / "charts/statecar/templates/deployment.yaml"
    text = deployment.read_text()
    for before, item in {
        "- {name: USER": f"{{name: PYTHONPATH, value: {CODE}}}",
        "- {name: scratch, mountPath": "{name: release, mountPath: /release}",
        "- name: scratch\n": "{name: release, configMap: {name: release}}",
    }.items():
        indent = text[: text.index(before)].rpartition("\n")[2]
        text = text.replace(before, f"- {item}\n{indent}{before}")
    deployment.write_text(text)
    # Its operator looks for the plugin's client, and never imports it.
    extra = folder / "operator/statecar_operator/extra.py"
    extra.write_text(extra.read_text().replace(', "kubernetes"', ""))
    return folder


def share_code(cluster, source, *namespaces):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for root in (source / "sidecar", source / "operator"):
            for file in root.rglob("*"):
                archive.write(file, file.relative_to(root))
    data = {"code.zip": base64.b64encode(packed.getvalue()).decode()}
    body = {"metadata": {"name": "release"}, "binaryData": data, "data": {"sitecustomize.py": UNPACK}}
    for namespace in namespaces:
        cluster.delete("configmaps", namespace, "release")
        cluster.create("configmaps", namespace, body)


def newest_log(cluster):
    return cluster.log(HOME, cluster.replicas()[-1]["metadata"]["name"], "operator")


def test_an_upgrade_refuses_no_pod_drops_no_driver_and_both_versions_of_the_sidecar_follow(cluster, tmp_path):
    source = checked_out(tmp_path)
    cluster.namespace(HOME)
    cluster.wipe()
    share_code(cluster, source, HOME)
    repository, _, tag = FULL_IMAGE.rpartition(":")
    full = {"repository": repository, "tag": tag}
    cluster.install(chart=source / "charts/statecar", image=full)
    with Shop(cluster, "release") as shop:
        share_code(cluster, source, shop.namespace)
        eventually(shop.injects, "the Service reaching a replica")
        body = pod("old", volumes=[VOLUME])
        body["metadata"]["annotations"] |= {
            "dapr.io/env": f"PYTHONPATH={CODE}",
            "dapr.io/volume-mounts": "release:/release",
            "dapr.io/config": "strict",
        }
        old, new = shop.run(body, pod("new"))
        assert new.save("kept", 7) == 204
        shop.status("Serving", serving=2)
        shop.edit(redis_spec(host="no-such-service:6379"))
        shop.status("Unreachable", sidecars=2)

        hosts = [{"name": "hosts", "value": "127.0.0.1"}]
        shop.add("wide", {"type": "state.cassandra", "version": "v1", "metadata": hosts}, scopes=["nightly"])

        with shop.creating_pods() as outcomes:
            helm("upgrade")
            eventually(lambda: "release/wide (state.cassandra)" in newest_log(cluster), "the upgrade's hold")
            assert list(map(is_ready, cluster.replicas())) == [True, True, False]
            assert "an upgrade waits" in json.dumps(plugin("check")[1])
            assert sidecar_of(json.loads(shop.dry_run(pod("meanwhile")).data))["image"] == FULL_IMAGE
            cluster.install(image=full)
        assert set(outcomes) == {True}
        cluster.delete("components", shop.namespace, "wide")
        [kind] = [kind for kind in WEBHOOKS if kind.startswith("mutating")]
        [name] = [each["metadata"]["name"] for each in cluster.items(kind)]
        assert "dapr-sidecar-injector" < name < "pod-identity-webhook"

        [late] = shop.start("late")
        assert [app.get("kept") for app in (old, new, late)] == [(200, "7")] * 3
        shop.move_and_follow([old, new, late], 1)
        shop.status("Serving", serving=3)
        assert old.load()["failures"] == new.load()["failures"] == []
        cluster.create("configurations", shop.namespace, configuration("strict", "state"))
        assert failures(shop.namespace) == ["release/old of the app shop: ConfigurationIgnored"]
