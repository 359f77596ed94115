"""W3C trace context, and OpenTelemetry export when an endpoint is configured."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from statecar.definitions.manifests import ManifestError, read_documents, read_file
from statecar.errors import Misconfigured
from statecar.text import is_true

if TYPE_CHECKING:
    from statecar.spans import Spans

log = logging.getLogger(__name__)

_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class _Header(msgspec.Struct):
    name: str
    value: str


class _Otel(msgspec.Struct, rename="camel"):
    endpoint_address: str = ""
    headers: list[str | _Header] | None = None
    protocol: str = "grpc"
    is_secure: bool = True


class _Tracing(msgspec.Struct, rename="camel"):
    sampling_rate: float = 0.0001
    otel: _Otel | None = None
    zipkin: object = None


class _Spec(msgspec.Struct):
    tracing: _Tracing | None = None
    api: object = None


@dataclass(frozen=True)
class Export:
    """None leaves a choice to OpenTelemetry's own environment variables."""

    over_grpc: bool
    endpoint: str | None = None
    headers: dict[str, str] | None = field(default=None, repr=False)
    sampling_rate: float | None = None


def is_traceparent(header: bytes) -> bool:
    return _TRACEPARENT.fullmatch(header) is not None


def start_tracing(app_id: str, configuration: Path | None) -> "Spans | None":
    """None, and nothing imported, unless an endpoint is configured."""
    tracing = _read_tracing(configuration) if configuration else None
    export = _from_environment(os.environ) or (_from_otel(tracing.otel) if tracing else None)
    if not export or is_true(os.environ.get("OTEL_SDK_DISABLED", "")):
        return None
    if tracing:
        export = replace(export, sampling_rate=min(max(0, tracing.sampling_rate), 1))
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


def _read_tracing(path: Path) -> _Tracing | None:
    try:
        documents = [doc for doc in read_documents(read_file(path)) if doc.get("kind") == "Configuration"]
        spec = msgspec.convert(documents[0].get("spec") or {} if documents else {}, _Spec, strict=False)
    except (OSError, ManifestError, msgspec.ValidationError) as error:
        raise Misconfigured(f"cannot read --config {path}: {error}") from None
    if spec.api:
        log.warning("--config: spec.api is not supported, so every state call is allowed")
    if spec.tracing and spec.tracing.zipkin and not spec.tracing.otel:
        log.warning("--config: spec.tracing.zipkin is not supported: use spec.tracing.otel")
    return spec.tracing


def _from_otel(otel: _Otel | None) -> Export | None:
    if not (otel and otel.endpoint_address):
        return None
    over_grpc = not otel.protocol.lower().startswith("http")
    scheme = "" if "://" in otel.endpoint_address else "https://" if otel.is_secure else "http://"
    base = scheme + otel.endpoint_address.rstrip("/").removesuffix("/v1/traces")
    pairs = (
        each.partition("=")[::2] if isinstance(each, str) else (each.name, each.value)
        for each in otel.headers or ()
    )
    headers = {name.strip().lower(): value.strip() for name, value in pairs}
    return Export(over_grpc, base if over_grpc else f"{base}/v1/traces", headers or None)
