"""The operator's Prometheus metrics.

`namespace` and `name` are those of a Component, as in kube-state-metrics. Scrape with `honorLabels`, or
Prometheus renames the first to `exported_namespace`.
"""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

_COMPONENT = ("namespace", "name")

sidecars = Gauge("statecar_operator_sidecars", "Sidecars that follow this replica")
components = Gauge("statecar_operator_components", "State Components, by their Ready condition", ["ready"])
lost_stores = Gauge("statecar_operator_lost_stores", "Stores that running apps have lost")
component_ready = Gauge("statecar_operator_component_ready", "1 if it is Ready", _COMPONENT)
component_condition = Gauge(
    "statecar_operator_component_condition", "1 for its Ready condition", (*_COMPONENT, "status", "reason")
)
component_sidecars = Gauge("statecar_operator_component_sidecars", "Sidecars in its scopes", _COMPONENT)
component_serving = Gauge(
    "statecar_operator_component_serving", "Sidecars that serve its latest definition", _COMPONENT
)
component_lost_apps = Gauge(
    "statecar_operator_component_lost_apps", "Running apps that have lost it", _COMPONENT
)
lost_store = Gauge(
    "statecar_operator_lost_store", "1 while a running app has lost a store", (*_COMPONENT, "app_id")
)
leading = Gauge("statecar_operator_leading", "1 on the replica that writes status")
certificate_expiry = Gauge(
    "statecar_operator_certificate_expiry_timestamp_seconds", "When the certificate being served expires"
)
certificate_start = Gauge(
    "statecar_operator_certificate_start_timestamp_seconds", "When the certificate being served became valid"
)
watch_silence = Gauge("statecar_operator_watch_silence_seconds", "Time since the quietest watch was renewed")
updates = Counter("statecar_operator_updates", "Updates sent to sidecars")
refused_streams = Counter("statecar_operator_refused_streams", "Callers refused a stream")
status_writes = Counter("statecar_operator_status_writes", "Writes to the status of Components")
admissions = Histogram(
    "statecar_operator_admission_seconds",
    "Time to answer an admission review",
    ["resource", "outcome"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
)


def replace_series(gauge: Gauge, values: Mapping[tuple[str, ...], float]) -> None:
    """Scrapes run on the same event loop, so none sees the gauge empty."""
    gauge.clear()
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
