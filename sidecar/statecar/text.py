"""Dapr's spellings of booleans, durations and sizes. Errors never repeat the text: it may be a secret."""

import json
import re

_TRUE = frozenset({"y", "yes", "true", "t", "on", "1"})
_FALSE = frozenset({"n", "no", "false", "f", "off", "0"})
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(rf"({_NUMBER}) ?(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern} ?){{1,7}}")
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_SIZE = re.compile(rf"({_NUMBER}) ?([kmg]i?|)b?")


def quote(text: str) -> str:
    """Users' text, made safe and short for a message or a log line."""
    return json.dumps(text if len(text) <= 256 else text[:256] + "…", ensure_ascii=False)


def boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE and word not in _FALSE:
        raise ValueError("must be true or false")
    return word in _TRUE


def is_true(text: str) -> bool:
    return text.strip().lower() in _TRUE


def is_false(text: str) -> bool:
    return text.strip().lower() in _FALSE


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text.strip()):
        raise ValueError("must be a whole number")
    return int(text)


def duration(text: str, bare_unit: str = "s") -> float:
    """Seconds, from Go's syntax (`1h30m`) or a bare number of `bare_unit`."""
    word = text.strip().replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")
    sign = -1 if word.startswith("-") else 1
    word = word.removeprefix("-" if sign < 0 else "+")
    if re.fullmatch(_NUMBER, word):
        word += bare_unit
    if not _DURATION.fullmatch(word):
        raise ValueError("must be a duration such as 500ms, 5s or 1h30m")
    return sign * sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(word))


def positive_duration(text: str) -> float:
    if (seconds := duration(text)) <= 0:
        raise ValueError("must be longer than 0")
    return seconds


def milliseconds(text: str) -> float:
    """Seconds, from a duration whose bare form counts milliseconds."""
    return duration(text, "ms")


def size(text: str) -> int:
    """Bytes, from a quantity such as `4Mi`."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError("must be a size such as 512Ki or 4Mi")
    return int(float(match[1]) * _BYTES[match[2]])


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def host_and_port(address: tuple[str, int]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
