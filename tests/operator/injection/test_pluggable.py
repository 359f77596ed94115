"""Pods in which Statecar shares a folder of sockets: with daprd, with custom stores, or with both."""

from pathlib import Path

import pytest
import yaml

from statecar_operator.injection.annotations import BadPod
from statecar_operator.injection.containers import all_containers, mount_at, variable_of
from statecar_operator.injection.pod import inject, injected_app_id, is_behind_dapr
from tests.operator.golden_files import assert_matches
from tests.operator.injection.test_pod import SIDECAR_FLAGS
from tests.operator.samples import BESIDE_DAPR, CONFIG, TRUST, annotated_pod, pod_with_both, with_daprd

STORE = {"containers": [{"name": "app"}, {"name": "store"}]}


def injected(pod, config=BESIDE_DAPR):
    result = inject(pod, config, TRUST)[0]
    assert inject(result, config, TRUST)[0] == result
    return result


def containers(pod):
    return {container["name"]: container for container in all_containers(pod["spec"])}


def volume_of_sockets(container, variable="DAPR_COMPONENTS_SOCKETS_FOLDER"):
    return mount_at(container, variable_of(container, variable)["value"])["name"]


def test_a_pod_with_both_is_as_reviewed():
    pod = injected(with_daprd(pod_with_both({"app-port": "8080", "sidecar-memory-limit": "50Mi"})))
    assert_matches(
        Path(__file__).parent / "golden/behind-daprd.out.yaml", yaml.safe_dump(pod, sort_keys=False)
    )
    flags = SIDECAR_FLAGS.parse_args(containers(pod)["statecar"]["args"])
    assert (flags.behind_dapr, flags.app_id, flags.app_port) == (True, injected_app_id(pod), None)


@pytest.mark.parametrize("dapr_first", [True, False])
@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"pluggable-components": "store"},
        {"pluggable-components": "store", "pluggable-components-sockets-folder": "/sockets"},
    ],
)
def test_either_order_of_webhooks_gives_one_shared_folder(dapr_first, native, more):
    pod = pod_with_both(more, **STORE)
    pod = injected(with_daprd(pod if dapr_first else injected(pod), native=native))
    named = containers(pod)
    shared = {volume_of_sockets(named["daprd"]), volume_of_sockets(named["statecar"])}
    if more:
        shared.add(volume_of_sockets(named["store"], "DAPR_COMPONENT_SOCKETS_FOLDER"))
    [volume] = shared
    assert [each["name"] for each in pod["spec"]["volumes"]].count(volume) == 1
    mounts = [len(named[name].get("volumeMounts", ())) for name in ("daprd", "app", "store")]
    assert mounts == [1, 0, 1 if more else 0]
    assert next(iter(named)) == "statecar"
    assert [each["name"] for each in named["app"]["env"]] == ["STATECAR_HTTP_PORT", "STATECAR_GRPC_PORT"]
    assert not any(label.startswith("dapr.io/") for label in pod["metadata"]["labels"])


def test_a_folder_that_the_pod_already_shares_with_daprd_is_used():
    pod = with_daprd(pod_with_both(volumes=[{"name": "mine", "emptyDir": {}}]))
    containers(pod)["daprd"] |= {
        "env": [{"name": "DAPR_COMPONENTS_SOCKETS_FOLDER", "value": "/run/mine/"}],
        "volumeMounts": [{"name": "mine", "mountPath": "/run/mine"}],
    }
    named = containers(injected(pod))
    assert volume_of_sockets(named["statecar"]) == volume_of_sockets(named["daprd"]) == "mine"


def test_a_native_daprd_follows_statecar_past_a_mesh():
    pod = with_daprd(pod_with_both(), native=True)
    pod["spec"]["initContainers"].append({"name": "istio-init"})
    assert list(containers(injected(pod))) == ["istio-init", "statecar", "daprd", "app"]


def test_daprd_waits_for_the_socket_even_where_statecar_cannot_wait_for_its_stores():
    pod = with_daprd(pod_with_both(containers=[{"name": "app"}, {"name": "istio-proxy"}]))
    probe = containers(injected(pod))["statecar"]["startupProbe"]
    assert (probe["tcpSocket"], "httpGet" in probe) == ({"port": 3511}, False)


@pytest.mark.parametrize(
    ("pod", "config", "behind"),
    [
        (pod_with_both(), BESIDE_DAPR, True),
        (pod_with_both({"enabled": "True"}), BESIDE_DAPR, True),
        (pod_with_both({"enabled": "yes"}), BESIDE_DAPR, False),  # Dapr does not inject for it
        (pod_with_both({"enabled": "false"}), BESIDE_DAPR, False),
        (pod_with_both(), CONFIG, False),
        (with_daprd(pod_with_both()), CONFIG, True),
    ],
)
def test_it_goes_behind_daprd_only_where_there_will_be_one(pod, config, behind):
    pod = injected(pod, config)
    assert (injected_app_id(pod), is_behind_dapr(pod)) == ("orders", behind)


@pytest.mark.parametrize(
    ("more", "spec", "fix"),
    [
        ({"statecar.io/app-id": "other"}, {}, "Statecar must have the same"),
        ({"app-id": "", "statecar.io/app-id": "orders"}, {}, "set dapr.io/app-id"),
        ({"metrics-port": "9510"}, {}, "set statecar.io/metrics-port"),
        ({"app-port": "3510"}, {}, "set dapr.io/app-port"),
        ({"statecar.io/grpc-port": "50001"}, {}, "set statecar.io/grpc-port"),
        ({"statecar.io/grpc-port": "50002"}, {}, "set statecar.io/grpc-port"),
        ({"statecar.io/log-level": "loud"}, {}, "must be one of"),
        ({"statecar.io/volume-mounts": "absent:/data"}, {}, "add it to the pod's volumes"),
        ({"statecar.io/lg-level": "debug"}, {}, "did you mean statecar.io/log-level"),
        ({"api-token-secret": "Not A Name"}, {}, "must name one Secret"),
        ({"unix-domain-socket-path": "/s/", "statecar.io/unix-domain-socket-path": "/s"}, {}, "to another"),
        ({"unix-domain-socket-path": "/s"}, {"hostNetwork": True}, "api-token-secret"),
        ({}, {"containers": [{"name": "statecar"}]}, "rename the container statecar"),
    ],
)
def test_what_refuses_a_pod_with_both(more, spec, fix):
    with pytest.raises(BadPod, match=fix):
        inject(pod_with_both(more, **spec), BESIDE_DAPR, TRUST)


@pytest.mark.parametrize(
    "more",
    [{"log-level": "loud"}, {"volume-mounts": "absent:/data"}, {"env": "NAMESPACE=x"}, {"env": "bare"}],
)
def test_a_value_that_daprd_may_take_is_left_to_it_with_a_warning(more):
    pod, [warning] = inject(pod_with_both(more), BESIDE_DAPR, TRUST)
    assert warning.startswith("left to daprd")
    assert pod["spec"] == injected(pod_with_both())["spec"]


def test_alone_it_shares_the_folder_with_the_named_containers():
    more = {"pluggable-components": "store, early", "pluggable-components-sockets-folder": "/sockets"}
    early = {"name": "early", "restartPolicy": "Always"}
    named = containers(
        injected(annotated_pod(more, initContainers=[early, {"name": "init"}], **STORE), CONFIG)
    )
    assert list(named) == ["early", "daprd", "init", "app", "store"]
    for name in ("store", "early"):
        assert named[name]["volumeMounts"] == [
            {"name": volume_of_sockets(named["daprd"]), "mountPath": "/sockets"}
        ]
        assert variable_of(named[name], "DAPR_COMPONENT_SOCKETS_FOLDER")["value"] == "/sockets"
    assert "volumeMounts" not in named["app"]


def test_a_named_container_that_the_pod_lacks_gets_a_warning():
    [warning] = inject(annotated_pod({"pluggable-components": "stor"}, **STORE), CONFIG, TRUST)[1]
    assert '"stor", which is no container' in warning
