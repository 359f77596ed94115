"""Reads a pod's annotations. Each has a `dapr.io/` and a `statecar.io/` spelling, and the second wins."""

import ipaddress
import re
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from decimal import Decimal
from typing import TypeVar

from statecar import text
from statecar.components.definitions.spelling import bare, near_miss
from statecar.text import quote

T = TypeVar("T")

OURS = "statecar.io/"
DAPRS = "dapr.io/"

# Dapr's names for calls to the app, actors, the control plane, debugging and adding containers.
INERT = frozenset(
    {
        *("app-protocol", "app-ssl", "app-token-secret", "app-max-concurrency", "disable-init-endpoints"),
        *("enable-app-health-check", "app-health-check-path", "app-health-threshold"),
        *("app-health-probe-interval", "app-health-probe-timeout"),
        *("placement-host-address", "scheduler-host-address", "actors-disseminate-timeout"),
        *("internal-grpc-port", "sentry-request-jwt-audiences", "sidecar-svc-annotations"),
        *("enable-profiling", "enable-debug", "debug-port", "disable-builtin-k8s-secret-store"),
        *("component-container", "inject-pluggable-components"),
    }
)
READ_ONLY = ("read-only", "read-only-stores")
# Without one of these a pod would start, and keep its keys elsewhere or guard them less.
_GUARDS = (
    *("app-id", "config", "api-token-secret", "unix-domain-socket-path", "env", "env-from-secret"),
    *READ_ONLY,
)
# Behind daprd, the names that speak of the app, its Components or its guards. The rest are daprd's own.
SHARED_WITH_DAPRD = frozenset(
    {
        *("enabled", "app-id", "config", "api-token-secret", "max-body-size", "http-max-request-size"),
        *("env", "env-from-secret", "volume-mounts", "volume-mounts-rw"),
        *("log-level", "log-as-json", "enable-metrics"),
        *("pluggable-components", "pluggable-components-sockets-folder"),
        *READ_ONLY,
    }
)
# Of those, the ones that Statecar cannot do without. Dapr gives a pod with a bad one no working daprd.
_NEEDED_BEHIND_DAPRD = ("app-id", "config", "api-token-secret", *READ_ONLY)
_OTHER_WORDS = {
    "inject": "enabled",
    "injection": "enabled",
    "configuration": "config",
    "apitoken": "api-token-secret",
    "id": "app-id",
    "appname": "app-id",
}

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_.-]*"
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_QUANTITY = re.compile(
    r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})(?:([KMGTPE])i|([mkMGTPE])|[eE]([0-9]{1,2}))?"
)
_POWERS = {"m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


class BadPod(Exception):
    """The pod is refused. The message names the fix."""


class Annotations:
    def __init__(self, written: Mapping[str, str], *, behind_dapr: bool = False) -> None:
        self.behind_dapr = behind_dapr
        self._written = written
        self._skipped: dict[str, None] = {}
        self._known: set[str] = {"enabled"}

    def switch(self, *, beside_dapr: bool) -> str:
        """The text that decides whether the pod gets a sidecar."""
        return self._text(OURS + "enabled") or ("" if beside_dapr else self._text(DAPRS + "enabled"))

    def enabled(self, labels: Container[str], *, beside_dapr: bool) -> bool:
        """Raises `BadPod` for a pod that seems to ask for a sidecar, and would get none."""
        prefixes = [OURS] if beside_dapr else [OURS, DAPRS]
        for prefix in prefixes:
            if self._text(name := prefix + "enabled"):
                if self._parse(name, text.boolean) or prefix == OURS:
                    return text.is_true(self._text(name))
                prefixes = [OURS]
        for written, prefix, name in self._mentions():
            asks = prefix in prefixes and self._text(written) and not _is_false(self._text(written))
            if asks and _meant(name, ["enabled"]):
                raise BadPod(f"the annotation {written} is unknown: did you mean {prefix}enabled?")
        for prefix in prefixes:
            if prefix + "enabled" in labels:
                raise BadPod(f"{prefix}enabled is a label here: move it to the pod's annotations")
        return False

    def spelling(self, name: str) -> str:
        counts = DAPRS + name in self._written and (name in SHARED_WITH_DAPRD or not self.behind_dapr)
        return DAPRS + name if counts and not self._text(OURS + name) else OURS + name

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """An empty annotation, as charts often render, counts as none."""
        self._known.add(name)
        written = self.spelling(name)
        try:
            return self._parse(written, parse) if self._text(written) else None
        except BadPod as error:
            self.refuse(name, str(error))
            return None

    def of_daprd(self, name: str) -> str:
        """What daprd goes by, in a pod that has both sidecars."""
        return self._text(DAPRS + name) if self.behind_dapr else ""

    def refuse(self, name: str, message: str) -> None:
        """Raises `BadPod`, unless the annotation was written for daprd: then the caller skips the value."""
        if not self.behind_dapr or self.spelling(name).startswith(OURS) or name in _NEEDED_BEHIND_DAPRD:
            raise BadPod(message) from None
        self._skipped[f"left to daprd, and not applied to Statecar: {message}"] = None

    def unread(self) -> list[str]:
        """Warnings for unused annotations. Raises `BadPod` for a typo that is unsafe to ignore."""
        ignored = list(self._skipped)
        for written, prefix, name in self._mentions():
            if self.behind_dapr and prefix == DAPRS and not _meant(name, READ_ONLY):
                continue
            if (written == prefix + name and name in self._known) or not self._text(written):
                continue
            guard = _meant(name, _GUARDS)
            meant = guard or _meant(name, self._known, 0.88)
            hint = f": did you mean {prefix}{meant}?" if meant else ""
            if written.startswith(OURS) or (guard and not self._text(self.spelling(guard))):
                raise BadPod(f"the annotation {written} is unknown{hint or ': remove it'}")
            ignored.append(f"the annotation {written} has no effect{hint}")
        return ignored

    def _mentions(self) -> Iterator[tuple[str, str, str]]:
        """Each annotation of either product, even with a typo in its prefix: as written, prefix and name."""
        for written in sorted(self._written):
            domain, _, name = written.rpartition("/" if "/" in written else ".")
            for prefix in (OURS, DAPRS):
                product = prefix.partition(".")[0]
                if domain.lower().partition(".")[0] == product or near_miss(domain, [prefix]):
                    yield written, prefix, name

    def _text(self, written: str) -> str:
        return self._written.get(written, "").strip()

    def _parse(self, written: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self._text(written))
        except ValueError as error:
            raise BadPod(f"the annotation {written} {error}") from None


def _meant(name: str, names: Collection[str], cutoff: float = 0.75) -> str | None:
    if name in INERT:
        return None
    other = _OTHER_WORDS.get(bare(name))
    return other if other in names else near_miss(name, names, cutoff)


def _is_false(written: str) -> bool:
    try:
        return not text.boolean(written)
    except ValueError:
        return False


def app_id(written: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,56}[a-z0-9])?", written):
        raise ValueError(
            "must be at most 58 lower-case letters, digits and inner hyphens, such as orders; "
            f"it is {quote(written)}"
        )
    return written


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(written: str) -> int:
        if not least <= (number := text.integer(written)) <= most:
            raise ValueError(f"must be from {least} to {most}")
        return number

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(written: str) -> str:
        for choice in choices:
            if choice.lower() == written.lower():
                return choice
        raise ValueError(f"must be one of {', '.join(choices)}")

    return parse


def size(written: str) -> int:
    if (number := text.size(written)) < 1:
        raise ValueError("must be a size such as 512Ki or 4Mi")
    return number


def duration(written: str) -> str:
    if text.duration(written) < 0:
        raise ValueError("must not be negative")
    return written


def addresses(written: str) -> str:
    parts = text.comma_list(written)
    try:
        for part in parts or ("",):
            if part != "localhost":
                ipaddress.ip_address(part.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise ValueError("must be IP addresses with commas between, such as 127.0.0.1,[::1]") from None
    return ",".join(parts)


def amount(quantity: str) -> Decimal:
    if not (match := _QUANTITY.fullmatch(quantity)):
        raise ValueError("must be a quantity such as 100m for CPU or 128Mi for memory")
    number, binary, decimal, exponent = match.groups()
    base = Decimal(1024 if binary else 1000)
    return Decimal(number).scaleb(int(exponent or 0)) * base ** _POWERS.get(binary or decimal, 0)


def quantity(written: str) -> str:
    amount(written)
    return written


def memory_limit(written: str) -> str:
    if amount(written) < 64 << 20:
        raise ValueError("is too small for the sidecar to start: write a quantity such as 256Mi")
    return written


def name_of(kind: str) -> Callable[[str], str]:
    def parse(written: str) -> str:
        if not _OBJECT_NAME.fullmatch(written):
            raise ValueError(f"must name one {kind}, in lower-case letters, digits, hyphens and dots")
        return written

    return parse


def store_names(written: str) -> str:
    names = text.comma_list(written)
    if not names or not all(map(_OBJECT_NAME.fullmatch, names)):
        raise ValueError("must be the names of Components, with commas between")
    return ",".join(names)


def host(written: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.:-]{1,253}", address := written.strip("[]")):
        raise ValueError("must be a host name or an IP address")
    return address


def folder(written: str) -> str:
    if not written.startswith("/") or ":" in written or not written.strip("/"):
        raise ValueError("must give an absolute path below /, such as /data")
    return written.rstrip("/")


def variables(written: str) -> dict[str, str]:
    """As in Dapr, a comma separates two variables only before `NAME=` with no dot or hyphen in the name."""
    found = {}
    for item in filter(None, re.split(r",(?=\s*+[A-Za-z_][A-Za-z0-9_]*+=)", written)):
        name, equals, value = item.strip().partition("=")
        if not equals or not re.fullmatch(_VARIABLE, name):
            raise ValueError("must be like NAME=value,OTHER=value")
        found[name] = value
    return found


def secret_variables(written: str) -> dict[str, dict[str, str]]:
    found = {}
    for item in text.comma_list(written):
        match = re.fullmatch(rf"({_VARIABLE})=\s*([^:\s]+)(?:\s*:\s*([-._A-Za-z0-9]+))?", item)
        if not match or not _OBJECT_NAME.fullmatch(match[2]):
            raise ValueError("must be like NAME=secret:key,OTHER=secret")
        found[match[1]] = {"name": match[2], "key": match[3] or match[2]}
    return found


def mounts(written: str) -> list[tuple[str, str]]:
    pairs = [item.partition(":") for item in text.comma_list(written)]
    if not all(volume and path for volume, _, path in pairs):
        raise ValueError("must be like volume:/path,other:/path")
    return [(volume.strip(), folder(path.strip())) for volume, _, path in pairs]
