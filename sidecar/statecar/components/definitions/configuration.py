"""A Dapr Configuration. Each field is applied, refused, or about a feature that Statecar does not have."""

import difflib
import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from statecar.errors import Misconfigured
from statecar.telemetry.trace_settings import Otel, Tracing
from statecar.text import quote

PROTOCOLS = ("http", "grpc")
_DEFAULT_SAMPLING_RATE = 0.0001
_ALWAYS_ON = {"HotReload": "reloads Components", "ActorStateTTL": "applies a TTL to actor state"}


class Api(enum.Enum):
    """The APIs that Statecar serves, by the name and version that an access rule gives."""

    STATE = "state", "v1"
    QUERY = "state", "v1alpha1"
    ACTORS = "actors", "v1"
    LOCK = "lock", "v1alpha1"
    UNLOCK = "unlock", "v1alpha1"
    METADATA = "metadata", "v1"
    SHUTDOWN = "shutdown", "v1"


@dataclass(frozen=True, kw_only=True)
class Configuration:
    denied_apis: frozenset[tuple[str, Api]] = frozenset()
    """By protocol: on the deny list, or missing from an allow list."""
    denied_components: frozenset[str] = frozenset()
    tracing: Tracing | None = None
    api_logging: bool = False
    metrics_enabled: bool = True
    warnings: tuple[str, ...] = ()
    """Telemetry that was asked for and will not be sent."""

    def denies_component(self, component_type: str, version: str) -> bool:
        names = {component_type.lower(), f"{component_type}/{version}".lower()}
        return not self.denied_components.isdisjoint(names)


class _Exact(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Skipping a mistyped field here would allow what was to be denied."""


class _Rule(_Exact):
    name: str
    version: str
    protocol: str


class _Access(_Exact):
    allowed: list[_Rule] | None = None
    denied: list[_Rule] | None = None


class _Components(_Exact):
    deny: list[str] | None = None


class _Pipeline(_Exact):
    handlers: list[Any] | None = None


class _Feature(_Exact):
    name: str
    enabled: bool | None = None


class _Header(msgspec.Struct):
    name: str
    value: str | int | None = None


class _Otel(msgspec.Struct, rename="camel"):
    endpoint_address: str = ""
    protocol: str = "grpc"
    is_secure: bool | None = None
    headers: list[str | _Header] | None = None


class _Tracing(msgspec.Struct, rename="camel"):
    sampling_rate: str | float | None = None
    otel: _Otel | None = None
    zipkin: Any = None
    stdout: bool | None = None


class _Switch(msgspec.Struct):
    enabled: bool | None = None


class _Logging(msgspec.Struct, rename="camel"):
    api_logging: _Switch | None = None


class _Spec(_Exact):
    api: _Access | None = None
    components: _Components | None = None
    http_pipeline: _Pipeline | None = None
    features: list[_Feature] | None = None
    tracing: _Tracing | None = None
    logging: _Logging | None = None
    metric: _Switch | None = None
    metrics: _Switch | None = None
    # These govern calls to the app or between sidecars, the secrets API, WebAssembly and workflows.
    access_control: Any = None
    app_http_pipeline: Any = None
    mtls: Any = None
    name_resolution: Any = None
    secrets: Any = None
    wasm: Any = None
    workflow: Any = None


def parse_configuration(spec: Mapping[str, Any], *, behind_dapr: bool = False) -> Configuration:
    """Raises `Misconfigured`. Behind daprd, `features` are daprd's own."""
    try:
        written = msgspec.convert(spec, _Spec, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(f"spec is malformed: {str(error)[:300].replace('`$', '`spec')}") from None
    if written.http_pipeline and written.http_pipeline.handlers:
        raise _invalid(
            "spec.httpPipeline is not supported, and its middleware could not check any call: "
            "remove it, or keep this app on daprd"
        )
    for feature in () if behind_dapr else written.features or ():
        if feature.name in _ALWAYS_ON and not feature.enabled:
            raise _invalid(
                f"spec.features cannot turn off {feature.name}, as Statecar always "
                f"{_ALWAYS_ON[feature.name]}: remove that item"
            )
    metrics = written.metrics if written.metrics and written.metrics.enabled is not None else written.metric
    api_logging = written.logging.api_logging if written.logging else None
    denied_components = written.components.deny if written.components else None
    warnings: list[str] = []
    return Configuration(
        denied_apis=_denied_apis(written.api or _Access()),
        denied_components=frozenset(name.strip().lower() for name in denied_components or ()),
        tracing=_tracing(written.tracing, warnings) if written.tracing else None,
        api_logging=bool(api_logging and api_logging.enabled),
        metrics_enabled=not metrics or metrics.enabled is not False,
        warnings=tuple(warnings),
    )


def _invalid(message: str) -> Misconfigured:
    return Misconfigured(message, "InvalidConfiguration")


def only_daprd_can_apply(spec: Any) -> bool:
    if not isinstance(spec, Mapping):
        return False
    try:
        parse_configuration({**spec, "httpPipeline": None}, behind_dapr=True)
    except Misconfigured:
        return False
    return True


def _denied_apis(access: _Access) -> frozenset[tuple[str, Api]]:
    """An allow list binds only the protocols that it mentions, and the deny list wins."""
    allowed = {_target(rule, "allowed") for rule in access.allowed or ()}
    denied = {_target(rule, "denied") for rule in access.denied or ()}
    restricted = {protocol for protocol, _ in allowed}
    return frozenset(
        (protocol, api)
        for protocol in PROTOCOLS
        for api in Api
        if (protocol, api) in denied or (protocol in restricted and (protocol, api) not in allowed)
    )


def _target(rule: _Rule, list_name: str) -> tuple[str, Api | None]:
    """None for one of Dapr's other APIs."""
    protocol, name = rule.protocol.strip().lower(), rule.name.strip().lower()
    version = rule.version.strip().lower().replace("v1.0-", "v1").replace("v1.0", "v1")
    where = f"spec.api.{list_name}: the rule for {quote(rule.name)}"
    if protocol not in PROTOCOLS:
        raise _invalid(f"{where} needs the protocol http or grpc")
    for api in Api:
        if api.value == (name, version):
            return protocol, api
    if (name, version) == ("actors", "v1alpha1"):  # a stream of calls to the app
        return protocol, None
    if versions := [api.value[1] for api in Api if api.value[0] == name]:
        raise _invalid(f"{where} needs the version {' or '.join(versions)}")
    # Over HTTP daprd also takes a name as the start of a path.
    served = [api.value[0] for api in Api]
    near = [each for each in served if each.startswith(name) or name.startswith(each)]
    if near := near or difflib.get_close_matches(name, served, 1, 0.75):
        raise _invalid(f"{where} names no API: write {near[0]}")
    return protocol, None


def _tracing(tracing: _Tracing, warnings: list[str]) -> Tracing:
    """A slip here is no reason to stop state calls, so it only adds a warning."""
    rate = _DEFAULT_SAMPLING_RATE
    if tracing.sampling_rate not in (None, ""):
        try:
            rate = float(tracing.sampling_rate or 0)
        except ValueError:
            rate = math.nan
        if math.isnan(rate):
            rate = _DEFAULT_SAMPLING_RATE
            warnings.append(f"spec.tracing.samplingRate is not a number, so {rate} is used")
    otel = _otel(tracing.otel, warnings) if tracing.otel and tracing.otel.endpoint_address else None
    if not otel:
        warnings += [
            f"spec.tracing.{name} is not supported: use spec.tracing.otel"
            for name in ("zipkin", "stdout")
            if getattr(tracing, name)
        ]
    return Tracing(min(max(0, rate), 1), otel)


def _otel(otel: _Otel, warnings: list[str]) -> Otel:
    headers = {}
    for header in otel.headers or ():
        name, value = header.partition("=")[::2] if isinstance(header, str) else (header.name, header.value)
        if value is None:
            warnings.append(
                f"spec.tracing.otel.headers: {quote(name)} has no value, and is not sent: "
                "put secret headers in the sidecar's OTEL_EXPORTER_OTLP_HEADERS"
            )
        else:
            headers[name.strip().lower()] = str(value).strip()
    return Otel(otel.endpoint_address, otel.protocol, otel.is_secure is not False, headers)
