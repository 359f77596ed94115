"""W3C trace context, and OpenTelemetry export when an endpoint is configured."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from statecar.definitions.manifests import ManifestError, read_documents, read_file
from statecar.errors import Misconfigured

if TYPE_CHECKING:
    from statecar.spans import Spans

log = logging.getLogger(__name__)

_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class _Otel(msgspec.Struct, rename="camel"):
    endpoint_address: str
    protocol: str = "grpc"
    is_secure: bool = True


class _Tracing(msgspec.Struct, rename="camel"):
    sampling_rate: float = 0.0001
    otel: _Otel | None = None
    zipkin: object = None


@dataclass(frozen=True)
class Export:
    """None leaves a choice to OpenTelemetry's own environment variables."""

    over_grpc: bool
    endpoint: str | None = None
    sampling_rate: float | None = None


def is_traceparent(header: bytes) -> bool:
    return _TRACEPARENT.fullmatch(header) is not None


def start_tracing(app_id: str, configuration: Path | None) -> "Spans | None":
    """None, and nothing imported, unless an endpoint is configured."""
    export = _from_environment(os.environ) or (_from_configuration(configuration) if configuration else None)
    if not export:
        return None
    try:
        from statecar.spans import Spans

        return Spans(app_id, export)
    except ModuleNotFoundError:
        log.error('no traces are exported: in Statecar\'s source folder run pip install ".[tracing]"')
        return None


def _from_environment(environment: Mapping[str, str]) -> Export | None:
    def read(name: str) -> str:
        return environment.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environment.get(
            f"OTEL_EXPORTER_OTLP_{name}", ""
        )

    return Export(over_grpc=not read("PROTOCOL").startswith("http")) if read("ENDPOINT") else None


def _from_configuration(path: Path) -> Export | None:
    try:
        specs = [
            doc.get("spec") for doc in read_documents(read_file(path)) if doc.get("kind") == "Configuration"
        ]
        written = next((spec.get("tracing") for spec in specs if isinstance(spec, dict)), None)
        tracing = msgspec.convert(written or {}, _Tracing, strict=False)
    except (OSError, ManifestError, msgspec.ValidationError) as error:
        raise Misconfigured(f"cannot read --config {path}: {error}") from None
    if not (otel := tracing.otel):
        if tracing.zipkin:
            log.warning(
                "spec.tracing.zipkin is not supported, so no traces are exported: use spec.tracing.otel"
            )
        return None
    over_grpc = otel.protocol.lower() != "http"
    scheme = "" if "://" in otel.endpoint_address else "https://" if otel.is_secure else "http://"
    endpoint = scheme + otel.endpoint_address + ("" if over_grpc else "/v1/traces")
    return Export(over_grpc, endpoint, min(max(tracing.sampling_rate, 0), 1))
