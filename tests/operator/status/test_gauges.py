"""The operator's series for each Component."""

from prometheus_client import REGISTRY

from statecar_operator.status import gauges
from statecar_operator.status.condition import ComponentStatus
from statecar_operator.status.report import Loss

SERVING = ComponentStatus(1, "True", "Serving", "", 3, 3)
DOWN = ComponentStatus(2, "False", "Unreachable", "", 2, 0)


def value(series, namespace, **more):
    labels = {"namespace": namespace, "name": "statestore", **more}
    return REGISTRY.get_sample_value(f"statecar_operator_{series}", labels)


def state(namespace):
    return [value(f"component_{each}", namespace) for each in ("ready", "sidecars", "serving", "lost_apps")]


def test_each_component_has_series_and_a_deleted_one_keeps_them_while_an_app_misses_it():
    gauges.show({("shop", "statestore"): SERVING, ("bank", "statestore"): DOWN}, [])
    assert (state("shop"), state("bank")) == ([1, 3, 3, 0], [0, 2, 0, 0])
    assert value("component_condition", "bank", status="False", reason="Unreachable") == 1

    gauges.show({("bank", "statestore"): SERVING}, [Loss("shop", "statestore", "", "", "orders")])
    assert (state("shop"), value("lost_store", "shop", app_id="orders")) == ([0, None, None, 1], 1)
    assert value("component_condition", "bank", status="False", reason="Unreachable") is None

    gauges.show({}, [])
    assert (state("shop"), value("lost_store", "shop", app_id="orders")) == ([None] * 4, None)
