"""Reads a sidecar's metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


def metric(sidecar, name, **labels):
    """The sum of the samples that have these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(sidecar.metrics())
        for sample in family.samples
        if sample.name.removesuffix("_total") == name and labels.items() <= sample.labels.items()
    )
