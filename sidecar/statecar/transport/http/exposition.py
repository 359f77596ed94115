"""The sidecar's metrics in Prometheus's text format."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import get_args

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from statecar.components.registry import Registry
from statecar.state.move_record import Phase
from statecar.telemetry.metrics import LATENCY_BOUNDS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STORE = ("app_id", "namespace", "component")
_BOUNDS = [*(f"{bound:g}" for bound in LATENCY_BOUNDS), "+Inf"]
_COUNT = "dapr_component_state_count"


class _Collector:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        metrics, identity = self._registry.metrics, self._registry.identity

        def labels(*own: str | bool) -> list[str]:
            return [
                identity.app_id,
                identity.namespace,
                *(x if isinstance(x, str) else str(x).lower() for x in own),
            ]

        names = (*_STORE, "operation", "success")
        count = CounterMetricFamily(_COUNT, "State calls.", labels=names)
        latencies = HistogramMetricFamily(
            "dapr_component_state_latencies", "State calls, in ms.", labels=names
        )
        for call, seen in metrics.calls.items():
            count.add_metric(labels(*call), sum(seen.buckets))
            latencies.add_metric(
                labels(*call), list(zip(_BOUNDS, accumulate(seen.buckets), strict=True)), seen.total
            )
        yield from (count, latencies)

        for name, meaning, label, counts in (
            (
                "statecar_conflicts",
                "Calls that failed an ETag or create-only check.",
                "operation",
                metrics.conflicts,
            ),
            ("statecar_retries", "Attempts after the first.", "operation", metrics.retries),
            ("statecar_reloads", "Definitions loaded, or that failed to.", "success", metrics.reloads),
        ):
            counter = CounterMetricFamily(name, meaning, labels=(*_STORE, label))
            for own, value in counts.items():
                counter.add_metric(labels(*own), value)
            yield counter

        ready = GaugeMetricFamily(
            "statecar_store_ready", "1 if the latest definition is serving and answers.", labels=_STORE
        )
        for name, slot in self._registry.slots.items():
            ready.add_metric(labels(name), slot.serving is not None and slot.error is None)
        yield ready
        yield from self._moves(labels)
        yield from PROCESS_COLLECTOR.collect()

    def _moves(self, labels: Callable[..., Sequence[str]]) -> Iterator[Metric]:
        moves = {name: move for name, slot in self._registry.slots.items() if (move := slot.report().move)}
        if not moves:
            return
        phases = GaugeMetricFamily(
            "statecar_move_phase", "1 for the phase of a move.", labels=(*_STORE, "phase")
        )
        for name, move in moves.items():
            for phase in get_args(Phase):
                phases.add_metric(labels(name, phase), phase == move.phase)
        yield phases
        for field, meaning in (
            ("keys_done", "Keys that a move has handled in its phase."),
            ("keys_total", "Keys that a move counted."),
            ("seconds_left", "Estimated time until a move has compared both sides."),
        ):
            gauge = GaugeMetricFamily(f"statecar_move_{field}", meaning, labels=_STORE)
            for name, move in moves.items():
                if (value := getattr(move, field)) is not None:
                    gauge.add_metric(labels(name), value)
            yield gauge


def render(registry: Registry) -> str:
    # The library adds _total to every counter, and dashboards know Dapr's without it.
    lines = generate_latest(_Collector(registry)).decode()
    return lines.replace(f"{_COUNT}_total", _COUNT)
