"""One server span for each call, exported over OTLP. Spans hold no key and no value."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, format_trace_id, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

if TYPE_CHECKING:
    from statecar.telemetry.trace_settings import Export

_FLUSH_SECONDS = 3.0


class Call:
    def __init__(self, span: Span, traceparent: bytes) -> None:
        self.traceparent = traceparent
        """The header to send back in the reply."""
        self._span = span

    def finish(self, attributes: Mapping[str, str | int], failed: bool) -> None:
        """`failed` is for faults of the server or the store, not for conflicts or bad input."""
        self._span.set_attributes(attributes)
        if failed:
            self._span.set_status(StatusCode.ERROR)


class Spans:
    def __init__(self, app_id: str, export: "Export") -> None:
        self._provider = TracerProvider(
            shutdown_on_exit=False,
            sampler=None if export.sampling_rate is None else ParentBasedTraceIdRatio(export.sampling_rate),
            resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or app_id}),
        )
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(export)))
        self._tracer = self._provider.get_tracer("statecar")
        self._propagator = TraceContextTextMapPropagator()

    @contextmanager
    def call(self, name: str, traceparent: bytes, tracestate: bytes) -> Iterator[Call]:
        """Continues the caller's trace, or starts one."""
        carrier = {"traceparent": traceparent.decode("latin-1"), "tracestate": tracestate.decode("latin-1")}
        with self._tracer.start_as_current_span(
            name,
            self._propagator.extract(carrier),
            SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            outgoing: dict[str, str] = {}
            self._propagator.inject(outgoing)
            yield Call(span, outgoing.get("traceparent", "").encode())

    def current_trace_id(self) -> str:
        context = get_current_span().get_span_context()
        return format_trace_id(context.trace_id) if context.is_valid else ""

    def close(self) -> None:
        """Flushes with a time limit, so that a collector that is down does not hold up the exit."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


def _exporter(export: "Export") -> SpanExporter:
    if export.over_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(export.endpoint, headers=export.headers)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter(export.endpoint, headers=export.headers)
