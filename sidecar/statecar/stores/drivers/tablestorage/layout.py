"""Dapr's rows: the prefix is the partition key, the rest the row key, and the value a text property.

Dapr puts all of an app's keys that have a second `||` into one row. Here each has an escaped row of its own.
"""

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

from statecar.errors import BadRequest, UnreadableValue
from statecar.stores._shared.escaped_names import Names
from statecar.stores.common import prefix_end
from statecar.stores.drivers.tablestorage import MAX_KEY_BYTES

_SEPARATOR = "||"
_PROPERTY_BYTES = 64 * 1024
_NO_ROW_ON_COSMOS = "_dapr_empty_row_key_value_"
_FORBIDDEN = r"[/\\#?\x00-\x1f\x7f-\x9f\ufffe\uffff]"


class Rows:
    def __init__(self, on_cosmos: bool) -> None:
        self._no_row = _NO_ROW_ON_COSMOS if on_cosmos else ""
        """The row key of a key with no prefix."""
        self._names = Names(rf"{_FORBIDDEN}|\|\||\A({self._no_row})?\Z", MAX_KEY_BYTES)

    def of(self, key: str) -> dict[str, str]:
        partition, separator, row = key.partition(_SEPARATOR)
        return {
            "PartitionKey": self._names.of(partition),
            "RowKey": self._names.of(row) if separator else self._no_row,
        }

    def key(self, entity: Mapping[str, Any]) -> str | None:
        """None for another program's row, which no key leads to."""
        partition, row = entity["PartitionKey"], entity["RowKey"]
        with contextlib.suppress(BadRequest):  # too long to escape
            parts = map(self._names.key, [partition] if row == self._no_row else [partition, row])
            key = _SEPARATOR.join(part or "" for part in parts)
            if self.of(key) == {"PartitionKey": partition, "RowKey": row}:
                return key
        return None

    def filters(self, prefix: str) -> list[str]:
        """Ranges that do not overlap, and hold every key with this prefix."""
        partition, separator, row = prefix.partition(_SEPARATOR)
        if separator:
            within, column, start = [f"PartitionKey eq {_text(self._names.of(partition))}"], "RowKey", row
        else:
            within, column, start = [], "PartitionKey", partition.removesuffix("|")
        starts = [self._names.escaped_start(start)]
        if _SEPARATOR.startswith(start):  # this range has the escaped names too
            starts = [start]
        elif _SEPARATOR not in start and not re.search(_FORBIDDEN, start):
            starts.append(start)
        return [" and ".join([*within, *_starting_with(column, each)]) for each in starts]


def _starting_with(column: str, start: str) -> list[str]:
    bounds = (("ge", start[:MAX_KEY_BYTES]), ("lt", prefix_end(start[:MAX_KEY_BYTES])))
    return [f"{column} {operator} {_text(bound)}" for operator, bound in bounds if bound]


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def to_properties(value: bytes) -> Mapping[str, str | bytes]:
    """What one text property cannot hold exactly goes into binary ones, which Dapr refuses to read."""
    with contextlib.suppress(UnicodeDecodeError):
        if len((text := value.decode()).encode("utf-16-le")) <= _PROPERTY_BYTES:
            return {"Value": text}
    starts = range(0, len(value), _PROPERTY_BYTES)
    return {_property(number): value[at : at + _PROPERTY_BYTES] for number, at in enumerate(starts)}


def from_properties(entity: Mapping[str, Any]) -> bytes:
    if isinstance(first := entity.get("Value", ""), str):
        return first.encode()
    names = itertools.takewhile(entity.__contains__, map(_property, itertools.count()))
    parts = [entity[name] for name in names]
    if not all(isinstance(part, bytes) for part in parts):
        raise UnreadableValue("the row's property Value is neither text nor binary")
    return b"".join(parts)


def _property(number: int) -> str:
    return f"Value{number or ''}"
