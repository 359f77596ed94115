"""W3C trace context, and OpenTelemetry export when an endpoint is configured."""

import logging
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from statecar.telemetry.trace_settings import Export, Otel, Tracing
from statecar.text import is_true

if TYPE_CHECKING:
    from statecar.telemetry.spans import Spans

log = logging.getLogger(__name__)

_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_traceparent(header: bytes) -> bool:
    return _TRACEPARENT.fullmatch(header) is not None


class Tracer:
    def __init__(self, app_id: str) -> None:
        self.spans: Spans | None = None
        """None unless an endpoint is configured; until then OpenTelemetry is not imported."""
        self._app_id = app_id
        self._export: Export | None = None

    def configure(self, tracing: Tracing | None) -> None:
        export = _from_environment(os.environ) or (_from_otel(tracing.otel) if tracing else None)
        if export and tracing:
            export = replace(export, sampling_rate=tracing.sampling_rate)
        if export == self._export or is_true(os.environ.get("OTEL_SDK_DISABLED", "")):
            return
        if self.spans:
            threading.Thread(target=self.spans.close, daemon=True).start()
        self._export, self.spans = export, _start(self._app_id, export) if export else None

    def trace_id(self, traceparent: bytes) -> str:
        """That of the call being served, which came with this header. Empty if it has none."""
        if is_traceparent(traceparent):
            return traceparent.split(b"-")[1].decode()
        return self.spans.current_trace_id() if self.spans else ""

    def close(self) -> None:
        if self.spans:
            self.spans.close()


def _start(app_id: str, export: Export) -> "Spans | None":
    try:
        from statecar.telemetry.spans import Spans

        return Spans(app_id, export)
    except ModuleNotFoundError:
        log.error('no traces are exported: in Statecar\'s source folder run pip install ".[tracing]"')
    except ValueError:
        log.error("no traces are exported: the collector's address is malformed")
    return None


def _from_environment(environment: Mapping[str, str]) -> Export | None:
    def read(name: str) -> str:
        return environment.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environment.get(
            f"OTEL_EXPORTER_OTLP_{name}", ""
        )

    return Export(over_grpc=not read("PROTOCOL").startswith("http")) if read("ENDPOINT") else None


def _from_otel(otel: Otel | None) -> Export | None:
    if not otel:
        return None
    over_grpc = not otel.protocol.lower().startswith("http")
    scheme = "" if "://" in otel.endpoint_address else "https://" if otel.is_secure else "http://"
    base = scheme + otel.endpoint_address.rstrip("/").removesuffix("/v1/traces")
    return Export(over_grpc, base if over_grpc else f"{base}/v1/traces", dict(otel.headers) or None)
