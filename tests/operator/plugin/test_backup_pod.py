"""The pod in which `kubectl statecar backup` runs, once it has been injected."""

from argparse import Namespace

import msgspec
import pytest

from statecar_operator.injection.annotations import BadPod
from statecar_operator.injection.containers import all_containers, daprd_in, variable_of
from statecar_operator.injection.pod import inject, injected_app_id, is_behind_dapr
from statecar_operator.plugin.backups import command_pod
from tests.operator.samples import CONFIG, TRUST, annotated_pod

OPTIONS = Namespace(app_id="orders", service_account=None, image=None, label=[("team", "shop")])


@pytest.mark.parametrize(("asked", "used"), [(None, "apps:1"), ("full", "chosen:1")])
def test_both_containers_have_the_apps_image_unless_another_is_asked_for(asked, used):
    model, _ = inject(annotated_pod({"statecar.io/sidecar-image": "apps:1"}), CONFIG, TRUST)
    pod, _ = inject(
        command_pod(Namespace(**vars(OPTIONS) | {"image": asked}), "chosen:1", model), CONFIG, TRUST
    )
    assert [each["image"] for each in all_containers(pod["spec"])] == [used, used]


def test_it_has_the_identity_of_an_app_behind_daprd_and_none_of_its_labels():
    config = msgspec.structs.replace(CONFIG, beside_dapr=True)
    written = {
        "enabled": "true",
        "app-id": "orders",
        "app-port": "80",
        "env": "HOST=db",
        "volume-mounts": "ca:/ca",
    }
    annotations = {f"dapr.io/{name}": value for name, value in written.items()} | {
        "statecar.io/enabled": "true"
    }
    volumes = [{"name": "ca", "emptyDir": {}}, {"name": "uploads", "emptyDir": {}}]
    spec = {"containers": [{"name": "app"}], "volumes": volumes, "serviceAccountName": "orders"}
    app, _ = inject(
        {"metadata": {"annotations": annotations, "labels": {"app": "orders"}}, "spec": spec}, config, TRUST
    )
    assert is_behind_dapr(app)

    pod, warnings = inject(command_pod(OPTIONS, "unused", app), config, TRUST)
    assert inject(pod, config, TRUST)[0] == pod
    assert (warnings, injected_app_id(pod), is_behind_dapr(pod), daprd_in(pod["spec"])) == (
        [],
        "orders",
        False,
        None,
    )
    assert (pod["spec"]["serviceAccountName"], pod["metadata"]["labels"]["team"]) == ("orders", "shop")
    assert "app" not in pod["metadata"]["labels"]
    (command,) = pod["spec"]["containers"]
    mounts = {mount["name"]: mount.get("readOnly", False) for mount in command["volumeMounts"]}
    assert mounts == {"statecar-work": False, "statecar-scratch": True, "ca": True}
    assert variable_of(command, "HOST")["value"] == "db"
    assert command["securityContext"]["readOnlyRootFilesystem"]


def test_the_annotation_must_name_a_container():
    pod = command_pod(OPTIONS, "image", None)
    pod["spec"]["containers"][0]["name"] = "other"
    with pytest.raises(BadPod, match="which is no container here"):
        inject(pod, CONFIG, TRUST)
