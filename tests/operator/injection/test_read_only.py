"""The annotations that make an app read-only. A slip in one must not give a pod that writes."""

import pytest

from statecar_operator.injection.annotations import BadPod
from statecar_operator.injection.containers import statecar_in
from statecar_operator.injection.pod import inject
from tests.operator.samples import BESIDE_DAPR, CONFIG, TRUST, annotated_pod, pod_with_both

pytestmark = [
    pytest.mark.parametrize("prefix", ["statecar.io/", "dapr.io/"]),
    pytest.mark.parametrize(("pod", "config"), [(annotated_pod, CONFIG), (pod_with_both, BESIDE_DAPR)]),
]


def test_they_become_flags(pod, config, prefix):
    written = {prefix + "read-only": "Yes", prefix + "read-only-stores": "orders, carts"}
    flags = statecar_in(inject(pod(written), config, TRUST)[0]["spec"])["args"]
    assert {"--read-only=true", "--read-only-stores=orders,carts"} <= set(flags)


def test_false_gives_no_flag_so_that_an_older_image_starts(pod, config, prefix):
    flags = statecar_in(inject(pod({prefix + "read-only": "false"}), config, TRUST)[0]["spec"])["args"]
    assert not any("read-only" in flag for flag in flags)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("read-only", "ture"),
        ("read-only", "orders"),
        ("readOnly", "true"),
        ("read-only-store", "orders"),
        ("read-only-stores", ","),
        ("read-only-stores", '["orders"]'),
    ],
)
def test_a_slip_refuses_the_pod(pod, config, prefix, name, value):
    with pytest.raises(BadPod, match="read-only"):
        inject(pod({prefix + name: value}), config, TRUST)
