"""Queries in PostgreSQL's SQL, for both layouts.

A cast of bytes to jsonb raises if they are not JSON, so only a function that catches the error can read
them. Indexes and v2 use one. A scan of v1 does not, as it would keep the scan from running in parallel.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from statecar.stores._shared import sql_codes as codes
from statecar.stores._shared.sql_dialect import NOT_JSON_IN_BASE64, Dialect, any_of, is_array_index, steps_of
from statecar.stores._shared.sql_session import like_prefix
from statecar.stores.drivers.postgresql.layout import Layout
from statecar.stores.query import Index

_NOT_JSON = "'1e500'::jsonb"
"""What the parser makes of bytes that are not JSON. It makes NULL of a value with so large a number."""
_MOST_PARSED_BYTES = 2**20
_NOT_PLAIN = re.compile("[^A-Za-z0-9|]")
_MAY_BE_ENCODED = r"^(\\000\\377SCV|[A-Za-z0-9+/]{38})"
"""As `query.may_be_encoded`, on bytes in PostgreSQL's escape format."""


class Function(NamedTuple):
    name: str
    arguments: str
    result: str
    body: str


class PostgresDialect(Dialect):
    computed_once = "OFFSET 0"
    parsed_columns: str
    parser_arguments: str
    bytes_to_parse: str
    """The first statements of the parser, which set `bytes` or return."""

    def __init__(self, layout: Layout) -> None:
        self.table, self.etag, self.live = layout.table, layout.etag, layout.live
        self.schema = ""
        """The table's, quoted, once it is known."""
        self.is_utf8 = True
        self.has_functions = False

    @abstractmethod
    def _document(self) -> str:
        """The value as jsonb, or NULL."""

    @property
    def ordered_key(self) -> str:  # type: ignore[override]
        return 'key COLLATE "C"' if self.is_utf8 else "convert_to(key, 'UTF8')"

    @property
    def functions(self) -> tuple[Function, Function]:
        parser = f"""DECLARE bytes bytea; document jsonb; BEGIN
            {self.bytes_to_parse}
            IF substr(bytes, 1, 1) <> '{{' THEN
                IF encode(substr(bytes, 1, 38), 'escape') ~ {self.text(_MAY_BE_ENCODED)}
                    THEN RETURN NULL; END IF;
                IF substr(bytes, 1, 1) > '{{' THEN RETURN {_NOT_JSON}; END IF;
            END IF;
            IF length(bytes) > {_MOST_PARSED_BYTES} THEN RETURN NULL; END IF;
            BEGIN
                document := convert_from(bytes, 'UTF8')::jsonb;
            EXCEPTION
                WHEN invalid_text_representation OR character_not_in_repertoire THEN RETURN {_NOT_JSON};
                WHEN data_exception OR program_limit_exceeded THEN RETURN NULL;
            END;
            RETURN CASE WHEN NOT {_is_beyond_the_sidecar("document")} THEN document END;
        END"""
        coder = f"""DECLARE part jsonb := nullif($1, {_NOT_JSON}); step text; BEGIN
            IF $1 IS NULL THEN RETURN {self.blob(codes.UNKNOWN)}; END IF;
            FOREACH step IN ARRAY $2 LOOP
                part := CASE WHEN step ~ '^[0-9]{{1,9}}$' THEN part #> ARRAY[step] ELSE part -> step END;
            END LOOP;
            RETURN {self._code_of("part")};
        END"""
        return (
            Function(self._function("json"), self.parser_arguments, "jsonb", parser),
            Function(self._function("code"), "jsonb, text[]", "bytea", coder),
        )

    def blob(self, data: bytes) -> str:
        return f"E'\\\\x{data.hex()}'::bytea"

    def text(self, text: str) -> str:
        return f"E'{_NOT_PLAIN.sub(_escape, text)}'::text"

    def key_constant(self, key: str) -> str:
        """No key has a NUL, so one in a bound can give way to the next character."""
        if not self.is_utf8:
            return self.blob(key.encode())
        return self.text(re.sub("(?s)\0.*", "\x01", key))

    def position(self, part: str, whole: str) -> str:
        return f"position({part} IN {whole})"

    def integer(self, digits: str) -> str:
        return f"{digits}::numeric"

    def code(self, path: str) -> str:
        return self._code_of(self._follow(self._document(), path))

    def number(self, path: str) -> str:
        part = self._follow(self._document(), path)
        return f"CASE WHEN jsonb_typeof({part}) = 'number' THEN {part}::text END"

    def is_large(self, path: str) -> str:
        part = self._follow(self._document(), path)
        return (
            f"CASE jsonb_typeof({part}) WHEN 'array' THEN true WHEN 'object' THEN true "
            f"WHEN 'string' THEN octet_length({part} #>> '{{}}') >= {codes.CODE_BYTES - 1} END"
        )

    def is_own_key(self, root: str) -> str:
        starts = f"left(key, {len(root)}) = {self.text(root)}"
        return f"({starts} AND strpos(substr(key, {len(root) + 1}), '||') = 0)"

    def index_name(self, index: Index) -> str:
        """Index names are the schema's, and may have 63 bytes."""
        table = self.table.rpartition(".")[2].encode()
        return f"statecar_{index.name}_{table[-37:].decode(errors='ignore')}"

    def index_columns(self, index: Index) -> list[str]:
        return [
            f"{self._function('code')}({self._function('json')}({self.parsed_columns}), "
            f"ARRAY[{', '.join(map(self.text, steps_of(path)))}]::text[])"
            for path in index.paths
        ]

    def index_rows(self, index: Index) -> str:
        """The last part is always true. It keeps the planner, which has no statistics, off other indexes."""
        return f"{self.is_own_key(index.root)} AND key <> {self.text(f'{index.root}||{index.name}')}"

    def rows_of(self, root: str, prefix: str, index: Index | None) -> list[str]:
        if "\0" in prefix:
            return ["false"]
        if index is None:  # one test of each row, where a range would make two
            return [
                f"{self.ordered_key} LIKE {self.text(like_prefix(prefix))} ESCAPE '!'",
                self.is_own_key(root),
            ]
        return [self.index_rows(index), f"left(key, {len(prefix)}) = {self.text(prefix)}"]

    def key_terms(self, index: Index | None, key: str = "") -> list[tuple[str, str]]:
        """An index holds only the start of a key, as a whole one can fill an entry."""
        start = _cut_to_bytes("key"), self.blob(key.encode()[: codes.CODE_BYTES])
        return [*([start] if index else []), *super().key_terms(index, key)]

    def _function(self, kind: str) -> str:
        """Indexes hold its results, so another body needs another number."""
        return f"{self.schema}.statecar_{kind}1_{self.table.rpartition('.')[2]}"

    def _follow(self, document: str, path: str) -> str:
        for step in steps_of(path):
            name = self.text(step)
            document += f" #> ARRAY[{name}]" if is_array_index(step) else f" -> {name}"
        return f"({document})"

    def _code_of(self, part: str) -> str:
        def digits(unsigned: str) -> str:
            length = f"{codes.LENGTH_BASE - 1} + strpos({unsigned} || '.', '.')"
            return f"({length})::text || rtrim(replace({unsigned}, '.', ''), '0')"

        def tag(code: bytes) -> str:
            return f"'{code.decode()}'"

        text = f"{part}::text"
        negative = f"translate({digits(f'substr({text}, 2)')}, '{codes.DIGITS}', '{codes.REVERSED_DIGITS}')"
        return _cut_to_bytes(
            f"(CASE jsonb_typeof({part}) "
            f"WHEN 'string' THEN {tag(codes.STRING)} || left({part} #>> '{{}}', {codes.CODE_BYTES}) "
            f"WHEN 'number' THEN CASE WHEN {part}::numeric < 0 "
            f"THEN {tag(codes.NEGATIVE)} || {negative} || '{codes.NEGATIVE_END}' "
            f"ELSE {tag(codes.POSITIVE)} || {digits(text)} END "
            f"WHEN 'boolean' THEN CASE WHEN {part}::boolean "
            f"THEN {tag(codes.TRUE)} ELSE {tag(codes.FALSE)} END "
            f"WHEN 'null' THEN {tag(codes.NULL)} WHEN 'array' THEN {tag(codes.ARRAY)} "
            f"WHEN 'object' THEN {tag(codes.OBJECT)} ELSE {tag(codes.ABSENT)} END)"
        )

    def _bytes_may_hold(self, data: str, strings: Sequence[str]) -> str:
        """JSON with no escapes spells a string in one way. What does not start as JSON may be compressed."""
        spellings = [*(f'"{string}"'.encode() for string in strings), b"\\"]
        tests = [f"position({self.blob(each)} IN {data}) > 0" for each in spellings]
        return any_of([*tests, f"substr({data}, 1, 1) NOT IN ({self.blob(b'{')}, {self.blob(b'[')})"])


class V1Dialect(PostgresDialect):
    parsed_columns, parser_arguments = "value, isbinary", "jsonb, boolean"
    most_conditions = 16

    @property
    def bytes_to_parse(self) -> str:  # type: ignore[override]
        return f"""IF NOT $2 THEN RETURN CASE WHEN NOT {_is_beyond_the_sidecar("$1")} THEN $1 END; END IF;
            IF NOT {_is_base64("$1")} THEN RETURN NULL; END IF;
            bytes := decode($1 #>> '{{}}', 'base64');"""

    def source(self, index: Index | None, reads_values: bool) -> str:
        return f"{self.table} t"

    def doubt(self, paths: Sequence[str]) -> str:
        return (
            f"CASE WHEN isbinary THEN strpos('{NOT_JSON_IN_BASE64}', substr(value::text, 2, 1)) = 0 "
            f"ELSE {_is_beyond_the_sidecar('value')} END"
        )

    def may_hold(self, path: str, strings: Sequence[str]) -> list[str]:
        """Two tests, as the planner runs the simplest first. The first is about as fast as Dapr's own."""
        if not path or any(map(is_array_index, steps := steps_of(path))):
            found = f"{self._follow('value', path)} #>> '{{}}'"
        else:
            found = " -> ".join(["value", *map(self.text, steps[:-1])]) + f" ->> {self.text(steps[-1])}"
        in_bytes = self._bytes_may_hold("decode(value #>> '{}', 'base64')", strings)
        return [
            f"(isbinary OR {found} IN ({', '.join(map(self.text, strings))}))",
            f"CASE WHEN isbinary AND {_is_base64('value')} THEN {in_bytes} ELSE true END",
        ]

    def _document(self) -> str:
        return "CASE WHEN NOT isbinary THEN value END"


class V2Dialect(PostgresDialect):
    """Without its functions it has doubt of every row, and only `may_hold` narrows a query."""

    parsed_columns, parser_arguments, bytes_to_parse = "value", "bytea", "bytes := $1;"

    def source(self, index: Index | None, reads_values: bool) -> str:
        if not reads_values:
            return f"{self.table} t"
        parsed = f"{self._function('json')}(value)" if self.has_functions else "NULL::jsonb"
        return f"{self.table} t, LATERAL (SELECT {parsed} AS document OFFSET 0) parsed"

    def doubt(self, paths: Sequence[str]) -> str:
        return "(document IS NULL)"

    def may_hold(self, path: str, strings: Sequence[str]) -> list[str]:
        return [self._bytes_may_hold("value", strings)]

    def _document(self) -> str:
        return f"nullif(document, {_NOT_JSON})"


def _escape(character: re.Match[str]) -> str:
    return f"\\U{ord(character[0]):08x}"


def _cut_to_bytes(text: str) -> str:
    """`convert_to` would be plainer, but an index may not use it."""
    return f"substr(decode(replace({text}, chr(92), repeat(chr(92), 2)), 'escape'), 1, {codes.CODE_BYTES})"


def _is_beyond_the_sidecar(document: str) -> str:
    """It may be nested too deep, or have a number too large, for the sidecar to take as JSON."""
    return f"({document} @? 'strict $.**{{128}}' OR {document} @? 'strict $.** ? (@ > 1e400 || @ < -1e400)')"


def _is_base64(json: str) -> str:
    text = f"({json} #>> '{{}}')"
    return (
        f"(jsonb_typeof({json}) = 'string' AND length({text}) % 4 = 0 "
        f"AND {text} ~ '^[A-Za-z0-9+/]*={{0,2}}$')"
    )
