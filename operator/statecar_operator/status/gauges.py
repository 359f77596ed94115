"""Shows the state of each Component in the operator's metrics."""

from collections import Counter
from collections.abc import Collection, Mapping

from statecar_operator import metrics
from statecar_operator.names import Key
from statecar_operator.status.condition import ComponentStatus
from statecar_operator.status.report import Loss


def show(statuses: Mapping[Key, ComponentStatus], losses: Collection[Loss]) -> None:
    """A deleted Component keeps its series, as not Ready, for as long as a running app misses it."""
    for ready in ("True", "False", "Unknown"):
        metrics.components.labels(ready).set(sum(each.ready == ready for each in statuses.values()))
    metrics.lost_stores.set(len(losses))
    lost_apps = Counter((loss.namespace, loss.store) for loss in losses)
    keys = {*statuses, *lost_apps}
    replace = metrics.replace_series
    replace(metrics.component_ready, {key: key in statuses and statuses[key].ready == "True" for key in keys})
    replace(metrics.component_condition, {(*key, it.ready, it.reason): 1 for key, it in statuses.items()})
    replace(metrics.component_sidecars, {key: it.sidecars for key, it in statuses.items()})
    replace(metrics.component_serving, {key: it.serving for key, it in statuses.items()})
    replace(metrics.component_lost_apps, {key: lost_apps[key] for key in keys})
    replace(metrics.lost_store, {(loss.namespace, loss.store, loss.app_id): 1 for loss in losses})
