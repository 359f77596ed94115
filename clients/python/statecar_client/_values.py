"""JSON that loses no digit: a number that a float cannot hold is a `Decimal`."""

import base64
import json
import re
import secrets
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from statecar_client._errors import StoreFailure

# The json module can write a Decimal only as a string. This marks the ones to unquote.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


@dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    """Parsed JSON; `bytes` if another client saved something that is not JSON."""
    etag: str | None


def encode(content: object) -> bytes:
    text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_marked)
    return _MARKED.sub(r"\1", text).encode()


def decode(text: bytes) -> Any:
    return json.loads(text.decode(), parse_float=_number, parse_constant=_refuse)


def value_in_body(body: bytes) -> Any:
    try:
        return decode(body)
    except ValueError:
        return body


def value_in_item(item: dict[str, Any], field: str) -> Any:
    match item.get("metadata", {}).get("encoding"):
        case "base64":
            return base64.b64decode(item[field])
        case "text":
            return item[field].encode()
    return item.get(field)


def entry_in(item: dict[str, Any]) -> Entry:
    if item.get("error"):
        raise StoreFailure(f"key {item['key']!r}: {item['error']}", "VALUE_UNREADABLE")
    return Entry(item["key"], value_in_item(item, "data"), item.get("etag"))


def given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _number(text: str) -> float | Decimal:
    near, exact = float(text), Decimal(text)
    return near if Decimal(repr(near)) == exact else exact


def _marked(value: object) -> str:
    if isinstance(value, Decimal) and value.is_finite():
        return f"{_MARK}{value}"
    raise TypeError(f"JSON cannot hold this {type(value).__name__}")


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")
