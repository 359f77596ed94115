"""Dapr's two tables, and the statements that use them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from statecar.errors import StateError
from statecar.stores._shared.json_limits import Inexact, JsonLimits
from statecar.stores._shared.sql_session import PURGE_ROWS, bytes_as_json, json_record
from statecar.stores.base import Record, Write
from statecar.stores.drivers.postgresql.settings import V1Settings, V2Settings

_NOW = "statement_timestamp()"
# Each of these is a condition that is always true, and changes a setting until its transaction ends.
_WAIT_FOR_STANDBYS = (
    "(SELECT current_setting('synchronous_commit') = 'remote_apply' "
    "OR set_config('synchronous_commit', 'on', true) IS NOT NULL)"
)
_WAIT_BRIEFLY_FOR_LOCKS = "(SELECT set_config('lock_timeout', '250ms', true) IS NOT NULL)"


class Layout(ABC):
    version: str
    table: str
    level_key: str
    level: int
    """Dapr's migration level for a table with every column. The last level adds only `row_id`."""
    definition: str
    content: tuple[tuple[str, tuple[str, ...], str], ...]
    """The columns that hold the value: each one's types, and how it is made from `bytes` and `is_binary`."""
    sent_value: str
    """The value as a read returns it."""
    etag: str
    accepted_etags: str
    """Those with which a write may go ahead."""
    renew: str
    """Assignments that go with every update."""
    expiry: str

    def __init__(self) -> None:
        self.live = live = f"(t.{self.expiry} IS NULL OR t.{self.expiry} > {_NOW})"
        flags = "".join(f", {name}" for name, *_ in self.content[1:])
        head = f"SELECT key, {self.etag}, date_part('epoch', {self.expiry})"
        wanted = f"WHERE key = ANY($1::text[]) AND {live}"
        whole = f"{head}, t.value, NULL::int{flags} FROM {self.table} t {wanted}"
        # A value of more than $2 bytes is left out, and its size given. OFFSET has it converted only once.
        bounded = (
            f"{head}, CASE WHEN octet_length(sent) <= $2::int THEN sent END, "
            f"CASE WHEN octet_length(sent) > $2::int THEN octet_length(sent) END{flags} "
            f"FROM {self.table} t, LATERAL (SELECT {self.sent_value} AS sent OFFSET 0) v {wanted}"
        )
        # A standby adds a row with no key. In one statement, as a pooler may send the next one elsewhere.
        nulls = ", ".join(["NULL"] * (4 + len(self.content)))
        on_standby = f" UNION ALL SELECT {nulls} WHERE pg_is_in_recovery()"
        self.selects = {
            (False, False): whole,
            (False, True): whole + on_standby,
            (True, False): bounded,
            (True, True): bounded + on_standby,
        }
        """By whether the size of a value is bounded, and whether the read is strong."""
        self.keys = (
            f"SELECT key, {live} FROM {self.table} t WHERE key COLLATE \"C\" LIKE $1 ESCAPE '!' "
            'AND key COLLATE "C" > $2 ORDER BY key COLLATE "C" LIMIT $3'
        )
        self.purge = (
            f"DELETE FROM {self.table} WHERE key IN (SELECT key FROM {self.table} "
            f"WHERE {self.expiry} <= {_NOW} LIMIT {PURGE_ROWS} FOR UPDATE SKIP LOCKED) RETURNING 1"
        )
        self.eventual = WriteStatements(self, live, "true")
        self.strong = WriteStatements(self, live, _WAIT_FOR_STANDBYS)

    @abstractmethod
    def encode(self, write: Write, value: bytes) -> tuple[bytes, bool]:
        """`bytes` and `is_binary`."""

    @abstractmethod
    def decode(self, row: Sequence[Any]) -> Record | StateError:
        """From a row of one of `selects`."""


class WriteStatements:
    def __init__(self, layout: Layout, live: str, guard: str) -> None:
        table, expiry = layout.table, layout.expiry
        columns = ", ".join(name for name, *_ in layout.content)
        made = ", ".join(expression for *_, expression in layout.content)
        replaced = ", ".join(f"{name} = excluded.{name}" for name, *_ in layout.content)

        def upsert(before: str, only_if: str) -> str:
            """Takes `packed` rows."""
            return (
                f"INSERT INTO {table} AS t (key, {expiry}, {columns}) "
                f"SELECT key, {_NOW} + ttl * interval '1 second', {made} "
                "FROM unnest($1::text[], $2::text[]::bigint[], $3::text[]::int[], $4::text[]::int[], "
                "$5::text[]::boolean[]) AS given(key, ttl, start, size, is_binary), "
                "LATERAL (SELECT substring($6::bytea FROM start FOR size) AS bytes) cut "
                f"WHERE {before} ON CONFLICT (key) DO UPDATE "
                f"SET {replaced}, {expiry} = excluded.{expiry}, {layout.renew} "
                f"WHERE {only_if} RETURNING key, {layout.etag}"
            )

        self.upsert = upsert(guard, "true")
        self.create = upsert(guard, f"NOT {live}")
        # One locked row must not hold up the others of its batch.
        impatient = f"{guard} AND {_WAIT_BRIEFLY_FOR_LOCKS}"
        self.upsert_batch = upsert(impatient, "true")
        self.create_batch = upsert(impatient, f"NOT {live}")
        self.delete_batch = f"DELETE FROM {table} WHERE key = ANY($1::text[]) AND {impatient} RETURNING 1"
        # Takes a key, a TTL, the encoded value, the ETag, and whether to keep the expiry.
        self.update = (
            f"UPDATE {table} t SET ({columns}) = ROW({made}), {layout.renew}, "
            f"{expiry} = CASE WHEN $6 THEN {expiry} ELSE {_NOW} + $2::bigint * interval '1 second' END "
            "FROM (SELECT $3::bytea AS bytes, $4::boolean AS is_binary) given "
            f"WHERE key = $1 AND $5 IN ({layout.accepted_etags}) AND {live} AND {guard} "
            f"RETURNING key, {layout.etag}"
        )
        self.delete = f"DELETE FROM {table} t WHERE key = $1 AND {guard} RETURNING 1"
        self.delete_all = f"DELETE FROM {table} WHERE key = ANY($1::text[]) AND {guard}"
        self.lock_if = (
            f"SELECT 1 FROM {table} t WHERE key = $1 AND $2 IN ({layout.accepted_etags}) "
            f"AND {live} AND {guard} FOR SHARE"
        )
        self.delete_if = (
            f"DELETE FROM {table} t WHERE key = $1 AND $2 IN ({layout.accepted_etags}) "
            f"AND {live} AND {guard} RETURNING 1"
        )


def packed(rows: Sequence[tuple[str, int | None, bytes, bool]]) -> tuple[Any, ...]:
    """Keys, TTLs and encoded values, as arrays of text and one run of bytes.

    asyncpg looks up any other array type on each connection, which through a pooler takes seconds.
    """
    keys, ttls, values, flags = zip(*rows, strict=True)
    sizes = list(map(len, values))
    return (
        keys,
        [ttl and str(ttl) for ttl in ttls],
        list(map(str, accumulate(sizes[:-1], initial=1))),
        list(map(str, sizes)),
        list(map(str, flags)),
        b"".join(values),
    )


def _numeric(digits: str) -> None:
    """jsonb keeps every digit, but spells an exponent out and has no negative zero."""
    if (
        "e" in digits
        or "E" in digits
        or len(digits) > 16000
        or (digits[0] == "-" and not digits.strip("-0."))
    ):
        raise Inexact


_JSONB = JsonLimits(integer=_numeric, fraction=_numeric)


class V1(Layout):
    version, level_key, level = "v1", "migrations", 3
    definition = (
        "value jsonb NOT NULL, isbinary boolean NOT NULL, insertdate timestamptz NOT NULL DEFAULT now(), "
        "updatedate timestamptz, expiredate timestamptz"
    )
    content = (
        ("value", ("jsonb", "json"), "convert_from(bytes, 'UTF8')::jsonb"),  # json, from Dapr 1.4 or older
        ("isbinary", ("boolean",), "is_binary"),
    )
    sent_value = "t.value::text"
    # Dapr's ETag is the transaction id alone, which is given out again when a failover has lost it.
    etag = "concat(t.xmin, '-', encode(timestamptz_send(coalesce(t.updatedate, t.insertdate)), 'hex'))"
    accepted_etags = f"{etag}, t.xmin::text"
    renew, expiry = "updatedate = now()", "expiredate"

    def __init__(self, settings: V1Settings) -> None:
        self.table = settings.table
        super().__init__()

    def encode(self, write: Write, value: bytes) -> tuple[bytes, bool]:
        if write.is_json and not _has_nul(value) and _JSONB.holds(value):
            return value, False
        return bytes_as_json(value).encode(), True

    def decode(self, row: Sequence[Any]) -> Record | StateError:
        return json_record(row[3], row[5], row[1], row[2])


def _has_nul(json_text: bytes) -> bool:
    return b"\\u0000" in json_text and b"\\u0000" in json_text.replace(b"\\\\", b"")


class V2(Layout):
    version, level = "v2", 2
    definition = (
        "value bytea NOT NULL, etag uuid NOT NULL DEFAULT gen_random_uuid(), "
        "created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz, expires_at timestamptz"
    )
    content = (("value", ("bytea",), "bytes"),)
    sent_value = "t.value"
    etag = accepted_etags = "t.etag::text"
    renew, expiry = "etag = gen_random_uuid(), updated_at = now()", "expires_at"

    def __init__(self, settings: V2Settings) -> None:
        self.table = settings.table_prefix + "state"
        self.level_key = "migrations-state-v2-" + settings.table_prefix
        super().__init__()

    def encode(self, write: Write, value: bytes) -> tuple[bytes, bool]:
        return value, False

    def decode(self, row: Sequence[Any]) -> Record:
        return Record(row[3], row[1], row[2])
