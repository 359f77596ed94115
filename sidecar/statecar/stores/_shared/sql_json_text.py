"""Codes from a database whose JSON functions give the text of a value's parts: SQLite, MariaDB and MySQL."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence

from statecar.errors import Misconfigured
from statecar.stores._shared import sql_codes as codes
from statecar.stores._shared.sql_dialect import NOT_JSON_IN_BASE64, Dialect, any_of, is_array_index, steps_of
from statecar.stores.query import Index
from statecar.text import quote

MOST_NUMBER_CHARACTERS = 300

# Other names have no one spelling in the databases' own paths, and MariaDB refuses a first hyphen.
_PLAIN_NAME = re.compile(r'(?!-)[^"\\/*\x00-\x1f]+')
_MOST_ARRAY_STEPS = 2
_BY_FIRST_CHARACTER = {
    "n": codes.NULL,
    "f": codes.FALSE,
    "t": codes.TRUE,
    "[": codes.ARRAY,
    "{": codes.OBJECT,
    "": codes.ABSENT,
}


class JsonTextDialect(Dialect):
    is_binary: str
    base64_start: str
    """The first character of a binary row's base64."""
    value_text: str
    is_json: str
    """The value is JSON that the database can judge."""
    is_readable: str
    """The row is not binary, and the JSON functions take its value without an error."""
    keeps_spelling = True
    """A value's text is as it was written, so its names may be repeated or have escapes."""

    @abstractmethod
    def concat(self, *parts: str) -> str: ...

    @abstractmethod
    def as_bytes(self, text: str) -> str: ...

    @abstractmethod
    def without_last_zeros(self, digits: str) -> str: ...

    @abstractmethod
    def json_at(self, location: str, value: str = "value") -> str:
        """The JSON text at one of the database's own paths, or NULL."""

    @abstractmethod
    def unquoted(self, json: str) -> str: ...

    @abstractmethod
    def is_odd_number(self, json: str) -> str:
        """It has an exponent or over `MOST_NUMBER_CHARACTERS`, or is negative zero."""

    @abstractmethod
    def is_beyond_the_sidecar(self) -> str:
        """The value may be nested too deep, or have a number too large, for the sidecar to take as JSON."""

    def with_json(self, path: str, make: Callable[[str], str]) -> str:
        """An expression that `make` builds on the JSON text at the path, which is NULL in a binary row."""
        return make(self._readable_json(self._location(steps_of(path))))

    def position(self, part: str, whole: str) -> str:
        return f"instr({whole}, {part})"

    def can_follow(self, path: str) -> bool:
        steps = steps_of(path)
        return (
            super().can_follow(path)
            and all(map(_PLAIN_NAME.fullmatch, steps))
            and sum(map(is_array_index, steps)) <= _MOST_ARRAY_STEPS
        )

    def code(self, path: str) -> str:
        return self.with_json(path, self._code_of)

    def _code_of(self, json: str) -> str:
        negative = self._digits(f"substr({json}, 2)")
        for digit, reverse in zip(codes.DIGITS, codes.REVERSED_DIGITS, strict=True):
            negative = f"replace({negative}, '{digit}', '{reverse}')"
        cases = {first: _constant(code) for first, code in _BY_FIRST_CHARACTER.items()}
        cases['"'] = self.concat(_constant(codes.STRING), self.unquoted(json))
        cases["-"] = self.concat(_constant(codes.NEGATIVE), negative, f"'{codes.NEGATIVE_END}'")
        whole = (
            f"CASE coalesce(substr({json}, 1, 1), '') "
            + "".join(f"WHEN '{first}' THEN {code} " for first, code in cases.items())
            + f"ELSE {self.concat(_constant(codes.POSITIVE), self._digits(json))} END"
        )
        return f"substr({self.as_bytes(whole)}, 1, {codes.CODE_BYTES})"

    def number(self, path: str) -> str:
        starts = ", ".join(f"'{first}'" for first in f"-{codes.DIGITS}")
        return self.with_json(
            path, lambda json: f"CASE WHEN substr({json}, 1, 1) IN ({starts}) THEN {json} END"
        )

    def is_large(self, path: str) -> str:
        return self.with_json(
            path, lambda json: f"(substr({json}, 1, 1) IN ('[', '{{') OR length({json}) > {codes.CODE_BYTES})"
        )

    def doubt(self, paths: Sequence[str]) -> str:
        steps = [steps_of(path) for path in paths]
        found = [self.json_at(self._location(each)) for each in steps]
        odd = [self.with_json(path, self.is_odd_number) for path in paths]
        if self.keeps_spelling:
            odd += [self._repeats(each[:end]) for each in steps for end in range(1, len(each) + 1)]
            odd += [self._has_odd_escape([name for each in steps for name in each], found)]
            odd += [self.is_beyond_the_sidecar()]
        not_json = self.position(self.base64_start, f"'{NOT_JSON_IN_BASE64}'")
        return (
            f"CASE WHEN {self.is_binary} THEN coalesce({not_json}, 0) = 0 WHEN NOT {self.is_json} THEN true "
            f"WHEN {any_of(odd)} THEN true ELSE false END"
        )

    def may_hold(self, path: str, strings: Sequence[str]) -> list[str]:
        spellings = [*(f'"{string}"' for string in strings), "\\"]
        return [any_of([self.is_binary, *(self._has(self.value_text, each) for each in spellings)])]

    def require_followable(self, index: Index) -> None:
        for path in index.paths:
            if not self.can_follow(path):
                raise Misconfigured(
                    f"this database cannot index the path {quote(path)}: it takes up to 16 steps, "
                    f"{_MOST_ARRAY_STEPS} of them digits, and none that is empty, starts with a hyphen "
                    'or has one of " \\ / *'
                )

    def _location(self, steps: Sequence[str]) -> str:
        """The database's own path. Whether digits are a name or an index depends on the row."""
        parts, plain = list[str](), "$"
        for step in steps:
            if is_array_index(step):
                parent = self.concat(*parts, self.text(plain))
                index, name = self.text(f"[{int(step)}]"), self.text(f'."{step}"')
                is_array = f"substr({self._readable_json(parent)}, 1, 1) = '['"
                parts, plain = [parent, f"CASE WHEN {is_array} THEN {index} ELSE {name} END"], ""
            else:
                plain += f'."{step}"'
        return self.concat(*parts, self.text(plain)) if parts else self.text(plain)

    def _readable_json(self, location: str) -> str:
        return f"CASE WHEN {self.is_readable} THEN {self.json_at(location)} END"

    def _digits(self, unsigned: str) -> str:
        point = self.position("'.'", self.concat(unsigned, "'.'"))
        length = f"({codes.LENGTH_BASE - 1} + {point})"
        return self.concat(length, self.without_last_zeros(f"replace({unsigned}, '.', '')"))

    def _repeats(self, steps: Sequence[str]) -> str:
        """Of two members with the last step's name, the database reads the first and the sidecar the last."""
        name, location = f'"{steps[-1]}"', self._location(steps)
        second = self.json_at(location, f"json_remove(value, {location})")
        return f"({self.value_text} LIKE {self.text(f'%{name}%{name}%')} AND {second} IS NOT NULL)"

    def _has_odd_escape(self, names: Sequence[str], found: Sequence[str]) -> str:
        """A name that is spelled with escapes may not be found, and a string may end at a NUL."""
        units = re.findall("....", "".join(names).encode("utf-16-be").hex())
        # No writer escapes letters, so one test can stand for sixteen of them.
        escapes = sorted({unit[:3] if "0040" <= unit < "0080" else unit for unit in units})
        tests = [self._has("lower(value)", f"\\u{each}") for each in escapes]
        tests += [self._has(json, "\\u0000") for json in found]
        has_escapes = self._has(self.value_text, "\\u")
        return f"({has_escapes} AND {any_of(tests)})"

    def _has(self, whole: str, part: str) -> str:
        return f"{self.position(self.text(part), whole)} > 0"


def _constant(code: bytes) -> str:
    return f"'{code.decode()}'"
