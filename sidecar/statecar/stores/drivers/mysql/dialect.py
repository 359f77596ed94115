"""Queries in the SQL of MySQL and MariaDB. Text is compared as bytes, so that no collation has a say."""

from collections.abc import Sequence

from statecar.stores._shared.sql_dialect import all_of, any_of
from statecar.stores._shared.sql_json_text import MOST_NUMBER_CHARACTERS, JsonTextDialect
from statecar.stores._shared.sql_session import like_prefix
from statecar.stores.drivers.mysql.layout import ID_BYTES, LIVE, Layout
from statecar.stores.query import Index

_MOST_JUDGED_BYTES = 2**19
"""The JSON functions add spaces, and a result over a small max_allowed_packet would fail the save."""


class MySqlDialect(JsonTextDialect):
    key, etag, live = "id", "eTag", LIVE
    is_binary, value_text = "isbinary", "CAST(value AS BINARY)"
    base64_start = f"substr({value_text}, 2, 1)"
    is_readable = "NOT isbinary"
    computed_once = f"LIMIT {2**63 - 1}"
    sorts_incrementally, sorts_whole_rows = False, True
    most_conditions = 16

    def __init__(self, layout: Layout) -> None:
        self.table = layout.table
        self.keeps_spelling = not layout.parses_json
        is_valid = "true" if layout.parses_json else "JSON_VALID(value)"
        self.is_json = f"(LENGTH(value) <= {_MOST_JUDGED_BYTES} AND {is_valid})"
        self.has_key_order = layout.has_exact_keys
        self.ordered_key = "id" if layout.has_exact_keys else ID_BYTES

    def blob(self, data: bytes) -> str:
        return f"X'{data.hex()}'"

    def text(self, text: str) -> str:
        # MariaDB would write a plain constant back into a column's definition in its own way.
        return f"CONVERT({self.blob(text.encode())} USING utf8mb4)"

    def key_constant(self, key: str) -> str:
        constant = self.blob(key.encode())
        return f"_utf8mb4 {constant}" if self.has_key_order else constant

    def concat(self, *parts: str) -> str:
        return f"CONCAT({', '.join(parts)})"

    def as_bytes(self, text: str) -> str:
        return f"CAST({text} AS BINARY)"

    def position(self, part: str, whole: str) -> str:
        return f"INSTR({self.as_bytes(whole)}, {self.as_bytes(part)})"

    def integer(self, digits: str) -> str:
        return f"CAST({digits} AS DECIMAL(65))"

    def without_last_zeros(self, digits: str) -> str:
        return f"TRIM(TRAILING '0' FROM {digits})"

    def json_at(self, location: str, value: str = "value") -> str:
        return self.as_bytes(f"JSON_EXTRACT({value}, {location})")

    def unquoted(self, json: str) -> str:
        return self.as_bytes(f"JSON_UNQUOTE(CONVERT({json} USING utf8mb4))")

    def is_odd_number(self, json: str) -> str:
        start = f"CONVERT(LEFT({json}, {MOST_NUMBER_CHARACTERS + 1}) USING latin1)"
        return f"{start} REGEXP '^(-?[0-9.]+[eE]|-[0.]+$|[-0-9.]{{{MOST_NUMBER_CHARACTERS + 1}}})'"

    def is_beyond_the_sidecar(self) -> str:
        """Both servers nest less deeply than it does."""
        return "value REGEXP '[0-9]{400}|[eE][-+]?[0-9]{18}'"

    def is_own_key(self, root: str) -> str:
        size = len(root.encode())
        return (
            f"(LEFT({ID_BYTES}, {size}) = {self.blob(root.encode())} "
            f"AND INSTR(SUBSTR({ID_BYTES}, {size + 1}), '||') = 0)"
        )

    def keys_between(self, start: str, end: str | None) -> list[str]:
        conditions = super().keys_between(start, end)
        if not self.has_key_order and end is not None:
            # Lets the primary key skip other apps. An emoji right after a pattern's start could be missed.
            shared = next(at for at in range(len(start), -1, -1) if end.startswith(start[:at]))
            if (stem := start[: max(shared - 1, 0)]).isascii():
                conditions.append(f"id LIKE _utf8mb4 {self.blob(like_prefix(stem).encode())} ESCAPE '!'")
        return conditions

    def rows_of(self, root: str, prefix: str, index: Index | None) -> list[str]:
        if index is None:
            return super().rows_of(root, prefix, index)
        return [f"LEFT({self.index_key(index)}, {len(prefix.encode())}) = {self.blob(prefix.encode())}"]

    def key_terms(self, index: Index | None, key: str = "") -> list[tuple[str, str]]:
        return [(self.index_key(index), self.blob(key.encode()))] if index else super().key_terms(index, key)

    def at_least(self, terms: Sequence[tuple[str, str]]) -> str:
        """Neither server seeks by a comparison of tuples."""
        return any_of(
            all_of(
                [
                    *(f"{column} = {constant}" for column, constant in terms[:at]),
                    f"{terms[at][0]} {'>=' if at == len(terms) - 1 else '>'} {terms[at][1]}",
                ]
            )
            for at in range(len(terms))
        )

    def index_name(self, index: Index) -> str:
        return f"statecar_{index.name}"

    def index_columns(self, index: Index) -> list[str]:
        return [f"{self.index_name(index)}_{at}" for at in range(len(index.paths))]

    def index_key(self, index: Index) -> str:
        return f"{self.index_name(index)}_key"

    def source(self, index: Index | None, reads_values: bool) -> str:
        return f"{self.table} FORCE INDEX ({self.index_name(index) if index else 'PRIMARY'})"
