"""Reads a pod's annotations. Each has a `dapr.io/` and a `statecar.io/` spelling, and the second wins."""

import difflib
import ipaddress
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TypeVar

from statecar import text
from statecar.text import quote

T = TypeVar("T")

OURS = "statecar.io/"
DAPRS = "dapr.io/"

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_.-]*"
_SECRET_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_QUANTITY = re.compile(
    r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})(?:([KMGTPE])i|([mkMGTPE])|[eE]([0-9]{1,2}))?"
)
_POWERS = {"m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


class BadPod(Exception):
    """The message says what to write."""


class Annotations:
    def __init__(self, written: Mapping[str, str]) -> None:
        self._written = written
        self._known: set[str] = {"enabled"}

    def enabled(self, *, beside_dapr: bool) -> bool:
        """The same rule as the webhook's `matchConditions`."""
        fallback = "" if beside_dapr else self._written.get(DAPRS + "enabled", "")
        return (self._written.get(OURS + "enabled", "").strip() or fallback.strip()).lower() == "true"

    def spelling(self, name: str) -> str:
        ours = self._written.get(OURS + name, "").strip()
        return DAPRS + name if DAPRS + name in self._written and not ours else OURS + name

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """An empty annotation, as charts often render, counts as none."""
        self._known.add(name)
        written = self._written.get(self.spelling(name), "").strip()
        try:
            return parse(written) if written else None
        except ValueError as error:
            raise BadPod(f"the annotation {self.spelling(name)} {error}") from None

    def unread(self) -> list[str]:
        """Warnings for Dapr's annotations that nothing asked for. One of Statecar's can only be a typo."""
        ignored = []
        for written in sorted(self._written):
            prefix, slash, name = written.partition("/")
            if prefix + slash not in (OURS, DAPRS) or name in self._known:
                continue
            if prefix + slash == OURS and not self._written[written].strip():
                continue
            nearest = difflib.get_close_matches(name, self._known, n=1, cutoff=0.88)
            advice = f": did you mean {prefix}/{nearest[0]}?" if nearest else ""
            if prefix + slash == OURS:
                raise BadPod(f"the annotation {written} is unknown{advice or ': remove it'}")
            ignored.append(f"the annotation {written} has no effect{advice}")
        return ignored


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


def secret_name(written: str) -> str:
    if not _SECRET_NAME.fullmatch(written):
        raise ValueError("must name a Secret, in lower-case letters, digits, hyphens and dots")
    return written


def folder(written: str) -> str:
    if not written.startswith("/") or ":" in written or not written.strip("/"):
        raise ValueError("must give an absolute path below /, such as /data")
    return written.rstrip("/")


def variables(written: str) -> dict[str, str]:
    """A comma starts a new variable only before `NAME=`, so that values can hold commas."""
    found = {}
    for item in re.split(rf",(?=\s*+{_VARIABLE}=)", written):
        name, equals, value = item.strip().partition("=")
        if not equals or not re.fullmatch(_VARIABLE, name):
            raise ValueError("must be like NAME=value,OTHER=value")
        found[name] = value
    return found


def secret_variables(written: str) -> dict[str, dict[str, str]]:
    found = {}
    for item in text.comma_list(written):
        match = re.fullmatch(rf"({_VARIABLE})=([^:]+)(?::([-._A-Za-z0-9]+))?", item)
        if not match or not _SECRET_NAME.fullmatch(match[2]):
            raise ValueError("must be like NAME=secret:key,OTHER=secret")
        found[match[1]] = {"name": match[2], "key": match[3] or match[2]}
    return found


def mounts(written: str) -> list[tuple[str, str]]:
    pairs = [item.partition(":") for item in text.comma_list(written)]
    if not all(volume and path for volume, _, path in pairs):
        raise ValueError("must be like volume:/path,other:/path")
    return [(volume.strip(), folder(path.strip())) for volume, _, path in pairs]
