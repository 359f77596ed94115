"""The sidecar's metrics in Prometheus's text format.

A counter that an alert may use is shown at 0 before its first event, as `increase()` misses the first value
of a series.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import Any, TypeVar, get_args

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from statecar import errors
from statecar.service.keyspace.watch import MAX_WATCHES
from statecar.state import index_record, move_record
from statecar.state.budget import TOTAL_BYTES
from statecar.telemetry.log_limit import LIMIT
from statecar.telemetry.metrics import LATENCY_BOUNDS
from statecar.transport.common import reporting
from statecar.transport.common.sidecar import Sidecar

K = TypeVar("K")

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples = Mapping[Any, float] | float
"""By the value of the one label, by a tuple of the values of several, or a number if there is no label."""

_IDENTITY = ("app_id", "namespace")
_BOUNDS = [*(f"{bound:g}" for bound in LATENCY_BOUNDS), "+Inf"]
_COUNT = "dapr_component_state_count"
_SERVER_FAULTS = (
    *(errors.Unavailable, errors.OutcomeUnknown, errors.StoreFailure, errors.UnreadableValue),
    *(errors.PartialWrite, errors.Overloaded, errors.Misconfigured),
)
_EXPECTED_ERRORS = (
    *((kind.reason, "server") for kind in _SERVER_FAULTS),
    *((reason, "server") for reason in reporting.NOT_FOUND_REASONS),
    *((each.reason, each.fault) for each in (reporting.CALLER_LEFT, reporting.DEADLINE_EXCEEDED)),
    ("CONFLICT", "caller"),
    ("ERR_MALFORMED_REQUEST", "caller"),
)
_EXPECTED_CODES = (
    *reporting.OPERATION_CODES,
    *("ERR_MALFORMED_REQUEST", "ERR_STATE_STORE_NOT_FOUND", "ERR_STATE_STORE_NOT_CONFIGURED"),
)
# Dapr's category of an error code, by the first of these words that it has. The rest are "common".
_CATEGORIES = {"ACTOR": "actor", "LOCK": "lock", "STATE": "state", "INVOKE": "service-invocation"}


class _Collector:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._registry = registry = sidecar.registry
        self._metrics = registry.metrics
        self._stores = list(dict.fromkeys([*registry.slots, *registry.awaited, *registry.metrics.removed]))

    def collect(self) -> Iterator[Metric]:
        yield from self._calls()
        yield from self._failures()
        yield from self._readiness()
        yield from self._memory()
        yield from self._watches()
        yield from self._indexes()
        yield from self._moves()
        yield from self._process()

    def _calls(self) -> Iterator[Metric]:
        metrics, stores = self._metrics, self._stores
        yield self._counter(
            _COUNT,
            "State calls.",
            "component operation success",
            {call: sum(seen.buckets) for call, seen in metrics.calls.items()},
            product(stores, ("get", "set"), (True, False)),
        )
        latencies = HistogramMetricFamily(
            "dapr_component_state_latencies",
            "State calls, in ms.",
            labels=(*_IDENTITY, "component", "operation", "success"),
        )
        for call, seen in metrics.calls.items():
            buckets = list(zip(_BOUNDS, accumulate(seen.buckets), strict=True))
            latencies.add_metric(self._labels(call), buckets, seen.total)
        yield latencies
        yield self._counter(
            "statecar_conflicts",
            "Calls that failed an ETag or create-only check.",
            "component operation",
            metrics.conflicts,
            product(stores, ["set"]),
        )
        yield self._counter(
            "statecar_retries",
            "Attempts after the first.",
            "component operation",
            metrics.retries,
            product(stores, ("get", "set")),
        )
        yield self._counter(
            "statecar_slow_calls", "Requests over the threshold.", "component", metrics.slow_calls, stores
        )

    def _failures(self) -> Iterator[Metric]:
        metrics, stores = self._metrics, [*self._stores, ""]
        yield self._counter(
            "dapr_error_code",
            "Failed requests, by error code.",
            "error_code category",
            {(code, _category(code)): count for code, count in metrics.error_codes.items()},
            ((code, _category(code)) for code in _EXPECTED_CODES),
        )
        yield self._counter(
            "statecar_errors",
            "Failed requests, by reason and by whose fault it was.",
            "component reason fault",
            metrics.errors,
            ((store, *error) for store, error in product(stores, _EXPECTED_ERRORS)),
        )
        yield self._counter(
            "statecar_refusals",
            "Requests that a limit or a rule turned away.",
            "component reason",
            metrics.refusals,
            [
                *product(stores, reporting.STORE_REFUSALS),
                *(("", each.refusal) for each in (reporting.BAD_TOKEN, reporting.BAD_ORIGIN)),
            ],
        )

    def _readiness(self) -> Iterator[Metric]:
        slots, stores = self._registry.slots, self._stores
        serving = {name: store for name, slot in slots.items() if (store := slot.serving)}
        yield self._gauge("statecar_stores", "Components that this sidecar has.", "", len(slots))
        yield self._gauge(
            "statecar_store_ready",
            "1 if the latest definition is serving and answers.",
            "component",
            {name: name in serving and slots[name].error is None for name in stores},
        )
        yield self._gauge(
            "statecar_store_healthy",
            "1 if some definition is serving and answers.",
            "component",
            {name: name in serving and serving[name].health.error is None for name in stores},
        )
        yield self._gauge(
            "statecar_store_removed",
            "1 if its Component was deleted, or left this app out of its scopes.",
            "component",
            {name: name in self._metrics.removed for name in stores},
        )
        yield self._counter(
            "statecar_reloads",
            "Definitions loaded, or that failed to.",
            "component success",
            self._metrics.reloads,
            product(stores, (True, False)),
        )

    def _memory(self) -> Iterator[Metric]:
        budget, total, share = self._registry.budget, "statecar_memory_budget", "statecar_memory_share"
        yield self._gauge(f"{total}_bytes", "The memory budget in use.", "", budget.held)
        yield self._gauge(f"{total}_limit_bytes", "The memory budget.", "", TOTAL_BYTES)
        yield self._gauge(f"{total}_waiting", "Calls that wait for room in it.", "", budget.waiting)
        shares = {
            (each.store, each.use.name.lower()): each for each in budget.usage() if self._shows(each.store)
        }
        for name, meaning, field in (
            ("bytes", "What one kind of call to one store holds.", "held"),
            ("limit_bytes", "What it may hold before its calls wait.", "limit"),
            ("waiting", "Its calls that wait for room.", "waiting"),
        ):
            values = {labels: getattr(each, field) for labels, each in shares.items()}
            yield self._gauge(f"{share}_{name}", meaning, "component use", values)

    def _watches(self) -> Iterator[Metric]:
        counts = self._sidecar.watches.by_store
        yield self._gauge(
            "statecar_watches", "Open watches.", "component", {name: counts[name] for name in self._stores}
        )
        yield self._gauge("statecar_watches_limit", "The most watches on this sidecar.", "", MAX_WATCHES)

    def _indexes(self) -> Iterator[Metric]:
        indexes = {
            (name, status.index): status
            for name, slot in self._registry.slots.items()
            if slot.serving
            for status in slot.serving.indexes.statuses()
        }
        phases, ready = index_record.Phase, index_record.Phase.READY
        yield self._gauge(
            "statecar_index_phase",
            "1 for the phase of an index.",
            "component index phase",
            {(*index, phase.value): it.phase is phase for index, it in indexes.items() for phase in phases},
        )
        yield self._gauge(
            "statecar_index_keys_done",
            "Keys that the build of an index has passed.",
            "component index",
            {index: it.keys_done for index, it in indexes.items()},
        )
        yield self._gauge(
            "statecar_index_blocked",
            "1 if an index is not ready, and has a problem.",
            "component index",
            {index: bool(it.problem) and it.phase is not ready for index, it in indexes.items()},
        )
        for name, meaning, counts in (
            ("statecar_unindexed_scans", "Queries that the sidecar answered by a scan.", self._metrics.scans),
            ("statecar_query_keys_read", "Values that queries have read.", self._metrics.keys_read),
        ):
            yield self._counter(name, meaning, "component", counts, self._stores)

    def _moves(self) -> Iterator[Metric]:
        moves = {name: move for name, slot in self._registry.slots.items() if (move := slot.moves.status)}
        yield self._gauge(
            "statecar_move_phase",
            "1 for the phase of a move.",
            "component phase",
            {
                (name, phase): name in moves and moves[name].phase == phase
                for name, phase in product(self._stores, get_args(move_record.Phase))
            },
        )
        for field, meaning in (
            ("keys_done", "Keys that a move has handled in its phase."),
            ("keys_total", "Keys that a move counted."),
            ("seconds_left", "Estimated time until a move has compared both sides."),
        ):
            values = {name: it for name, move in moves.items() if (it := getattr(move, field)) is not None}
            yield self._gauge(f"statecar_move_{field}", meaning, "component", values)

    def _process(self) -> Iterator[Metric]:
        yield self._counter(
            "statecar_log_lines_dropped", "Lines over the log's limit.", "", {(): LIMIT.dropped}
        )
        for family in PROCESS_COLLECTOR.collect():
            yield family
            if family.name == "process_resident_memory_bytes":  # again, with the app's labels
                resident = family.samples[0].value
                yield self._gauge("statecar_memory_resident_bytes", "Resident memory.", "", resident)

    def _shows(self, store: str) -> bool:
        return not store or store in self._stores

    def _counter(
        self, name: str, meaning: str, labels: str, counts: Mapping[K, int], from_zero: Iterable[K] = ()
    ) -> Metric:
        family = CounterMetricFamily(name, meaning, labels=(*_IDENTITY, *labels.split()))
        for own, count in {**dict.fromkeys(from_zero, 0), **counts}.items():
            family.add_metric(self._labels(own), count)
        return family

    def _gauge(self, name: str, meaning: str, labels: str, samples: Samples) -> Metric:
        family = GaugeMetricFamily(name, meaning, labels=(*_IDENTITY, *labels.split()))
        for own, value in samples.items() if isinstance(samples, Mapping) else [((), samples)]:
            family.add_metric(self._labels(own), value)
        return family

    def _labels(self, own: object) -> Sequence[str]:
        identity, values = self._registry.identity, own if isinstance(own, tuple) else (own,)
        words = (each if isinstance(each, str) else str(each).lower() for each in values)
        return identity.app_id, identity.namespace, *words


def _category(code: str) -> str:
    return next((category for word, category in _CATEGORIES.items() if word in code), "common")


def render(sidecar: Sidecar) -> str:
    # The library adds _total to every counter, and dashboards know Dapr's without it.
    lines = generate_latest(_Collector(sidecar)).decode()
    return lines.replace(f"{_COUNT}_total", _COUNT)
