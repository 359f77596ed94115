"""What `check` and `status` make of pods that have Dapr's own sidecar."""

from statecar_operator.injection.pod import inject
from statecar_operator.plugin.dapr_pods import DaprPods, survey
from tests.operator.samples import BESIDE_DAPR, CONFIG, TRUST, annotated_pod, pod_with_both, with_daprd


def created(name, pod, config=BESIDE_DAPR):
    pod = inject(pod, config, TRUST)[0]
    pod["metadata"] |= {"namespace": "shop", "name": name}
    return pod


def store(name, kind="state.statecar", namespace="shop", scopes=None):
    return {"metadata": {"namespace": namespace, "name": name}, "spec": {"type": kind}, "scopes": scopes}


def test_it_names_each_daprd_without_statecar_and_each_statecar_without_daprd():
    pods = [
        created("both", with_daprd(pod_with_both())),
        created("skipped", pod_with_both()),
        *(created(f"cart-{number}", with_daprd(annotated_pod({"app-id": "cart"}))) for number in (1, 2)),
    ]
    components = [
        store("everyones"),
        store("private", scopes=["orders"]),
        store("daprs", "state.redis"),
        store("far", namespace="bank"),
    ]
    found = survey(pods, lambda: components)
    assert found.behind == ["shop/both", "shop/skipped"]
    assert [fault.message for fault in found.faults] == [
        "shop/skipped asks for both sidecars, but has no daprd",
        "in shop, the app cart is in the scope of everyones, a state.statecar Component, "
        "but has a daprd with no Statecar",
    ]


def test_statecar_alone_is_not_taken_for_daprd():
    assert survey([created("alone", annotated_pod(), CONFIG)], lambda: [store("everyones")]) == DaprPods()
