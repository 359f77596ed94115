"""Queries in SQLite's SQL. Only built-in functions are used, as every program that writes runs an index's."""

from collections.abc import Callable

from statecar.stores._shared.sql_json_text import MOST_NUMBER_CHARACTERS, JsonTextDialect
from statecar.stores.drivers.sqlite.table import LIVE
from statecar.stores.query import Index

LEAST_VERSION = (3, 38)
"""Of SQLite, for the operator that gives a number's own digits."""


class SqliteDialect(JsonTextDialect):
    etag, live = "etag", LIVE
    is_binary, base64_start, value_text = "is_binary", "substr(value, 1, 1)", "value"
    is_json = "(typeof(value) = 'text' AND json_valid(value))"
    is_readable = f"NOT is_binary AND {is_json}"
    computed_once = "LIMIT -1 OFFSET 0"
    most_summed_digits = 18

    def __init__(self, table: str) -> None:
        self.table_name, self.table = table, f'"{table}"'

    def blob(self, data: bytes) -> str:
        return f"X'{data.hex()}'"

    def text(self, text: str) -> str:
        return f"CAST({self.blob(text.encode())} AS TEXT)"

    def key_constant(self, key: str) -> str:
        """With the affinity that CAST gives it, an index could not seek a tuple that ends in it."""
        return f"+{self.text(key)}"

    def with_json(self, path: str, make: Callable[[str], str]) -> str:
        """A name spares SQLite the work at each use, and its parser has room for little nesting."""
        return f"(SELECT {make('part')} FROM (SELECT {super().with_json(path, str)} AS part))"

    def concat(self, *parts: str) -> str:
        return f"({' || '.join(parts)})"

    def as_bytes(self, text: str) -> str:
        return f"CAST({text} AS BLOB)"

    def integer(self, digits: str) -> str:
        return f"CAST({digits} AS INTEGER)"

    def sums(self, integer: str) -> tuple[str, str]:
        """A plain sum could overflow."""
        return f"sum({integer} / 1000000000)", f"sum({integer} % 1000000000)"

    def without_last_zeros(self, digits: str) -> str:
        return f"rtrim({digits}, '0')"

    def json_at(self, location: str, value: str = "value") -> str:
        return f"({value} -> {location})"

    def unquoted(self, json: str) -> str:
        return f"({json} ->> '$')"

    def is_odd_number(self, json: str) -> str:
        return (
            f"({json} GLOB '[-0-9]*' AND ({json} GLOB '*[eE]*' OR length({json}) > {MOST_NUMBER_CHARACTERS} "
            f"OR rtrim({json}, '0.') = '-'))"
        )

    def is_beyond_the_sidecar(self) -> str:
        """Each level adds two characters or more to a path, and a number of over 308 digits is infinite."""
        brackets = "length(value) - length(replace(replace(value, '[', ''), '{', ''))"
        exponents = " OR ".join(f"value GLOB '*{letter}[-+0-9]{'[0-9]' * 17}*'" for letter in "eE")
        return (
            f"({exponents} OR (length(value) > 256 "
            f"AND (length(value) > 4000 OR {brackets} > 128) AND EXISTS (SELECT 1 "
            "FROM (SELECT value AS whole), json_tree(whole) part WHERE length(part.fullkey) > 256 "
            "OR (part.type IN ('integer', 'real') AND part.atom NOT BETWEEN -1e308 AND 1e308))))"
        )

    def is_own_key(self, root: str) -> str:
        key, size = self.as_bytes("key"), len(root.encode())
        return (
            f"(substr({key}, 1, {size}) = {self.blob(root.encode())} "
            f"AND instr(substr({key}, {size + 1}), {self.blob(b'||')}) = 0)"
        )

    def rows_of(self, root: str, prefix: str, index: Index | None) -> list[str]:
        if index is None:
            return super().rows_of(root, prefix, index)
        start = prefix.encode()
        return [f"substr({self.as_bytes('entry_key')}, 1, {len(start)}) = {self.blob(start)}"]

    def key_terms(self, index: Index | None, key: str = "") -> list[tuple[str, str]]:
        return [("entry_key" if index else "key", self.key_constant(key))]

    def index_name(self, index: Index) -> str:
        return f"statecar_{index.name}_{self.table_name}"

    def index_columns(self, index: Index) -> list[str]:
        return [f"code{at}" for at in range(len(index.paths))]

    def source(self, index: Index | None, reads_values: bool) -> str:
        if index is None:
            return self.table
        name = self.index_name(index)
        return f"{name} INDEXED BY {name}_order CROSS JOIN {self.table} ON key = entry_key"
