"""A selection as conditions in Cosmos DB's SQL. They let by every match, and may let by others.

Numbers there are doubles, so bounds include their ends. The order of strings is not documented, so it is not
used. Nothing is negated that can be `undefined`, as a comparison of two types is.
"""

import re
from decimal import Decimal
from typing import Any

from statecar.stores.documents import is_number
from statecar.stores.query import Among, AnyOf, Compare, Filter

_ANYTHING = "true"
_PLAIN_STEP = re.compile(r"(?![0-9]+\Z)[\w $@:-]{1,100}")
_MOST_STEPS = 8
_MOST_LEVELS = 4
_MOST_OPERANDS = 200
_MOST_CHARACTERS = 250
_EXACT_DOUBLES = 2**53


def place_of(path: str) -> str | None:
    """None if a step may be a position, or has a character that could need an escape."""
    steps = path.split(".") if path else []
    if len(steps) > _MOST_STEPS or not all(map(_PLAIN_STEP.fullmatch, steps)):
        return None
    return "c" + "".join(f'["{step}"]' for step in ["value", *steps])


def is_exact_number(place: str) -> str:
    """Never `undefined`. A value in base64 is a string, so it is not one."""
    return f"(IS_NUMBER({place}) AND {place} > -{_EXACT_DOUBLES} AND {place} < {_EXACT_DOUBLES})"


class Conditions:
    def __init__(self, tree: Filter) -> None:
        self.parameters: dict[str, Any] = {}
        written = self._translate(tree, 0)
        self.text = None if written == _ANYTHING else f"(c.isBinary = true OR {written})"

    def _translate(self, tree: Filter, level: int) -> str:
        if isinstance(tree, Among | Compare):
            place = place_of(tree.path)
            if place is None or len(self.parameters) >= _MOST_OPERANDS:
                return _ANYTHING
            return self._among(place, tree) if isinstance(tree, Among) else self._compare(place, tree)
        if level == _MOST_LEVELS:
            return _ANYTHING
        parts = [self._translate(part, level + 1) for part in tree.parts]
        if isinstance(tree, AnyOf):
            return _ANYTHING if _ANYTHING in parts else _joined("OR", parts)
        parts = [part for part in parts if part != _ANYTHING]
        return _joined("AND", parts) if parts else _ANYTHING

    def _among(self, place: str, leaf: Among) -> str:
        if leaf.negated or len(leaf.values) > _MOST_OPERANDS or not all(map(_can_send, leaf.values)):
            return _ANYTHING
        tests = [f"{place} = {self._parameter(value)}" for value in leaf.values if value is not None]
        if None in leaf.values:  # a document with no `value` reads as null
            tests += [f"IS_NULL({place})", *([] if leaf.path else [f"NOT IS_DEFINED({place})"])]
        return _joined("OR", tests) if tests else "false"

    def _compare(self, place: str, leaf: Compare) -> str:
        if isinstance(leaf.bound, str):
            return f"IS_STRING({place})"
        if not _can_send(leaf.bound):
            return f"IS_NUMBER({place})"
        return f"{place} {leaf.operator[0]}= {self._parameter(leaf.bound)}"

    def _parameter(self, value: Any) -> str:
        name = f"@operand{len(self.parameters)}"
        self.parameters[name] = float(value) if isinstance(value, Decimal) else value
        return name


def _joined(word: str, parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({f' {word} '.join(parts)})"


def _can_send(value: Any) -> bool:
    if is_number(value):
        return bool(-_EXACT_DOUBLES < value < _EXACT_DOUBLES)
    return value is None or type(value) is bool or (type(value) is str and len(value) <= _MOST_CHARACTERS)
