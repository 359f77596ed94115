"""Dapr's table, and what this server can keep in it."""

import re
from dataclasses import dataclass

from statecar.stores._shared.json_limits import Inexact, JsonLimits
from statecar.stores._shared.sql_session import bytes_as_json
from statecar.stores.base import Write

COLUMNS = (
    "value JSON NOT NULL, isbinary BOOLEAN NOT NULL, "
    "insertDate TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, "
    "updateDate TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, "
    "eTag VARCHAR(36) NOT NULL, expiredate TIMESTAMP(6) NULL, "
    "row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT, "
    "INDEX expiredate_idx (expiredate), UNIQUE KEY row_id_uidx (row_id)"
)
LIVE = "(expiredate IS NULL OR expiredate > NOW(6))"
# On a table that Dapr made, `id = 'a'` also finds 'A' and 'a '.
ID_BYTES = "CAST(CONVERT(id USING utf8mb4) AS BINARY)"
_SHORT_DECIMAL = re.compile(r"-?[0-9.]{3,16}")


def _integer(digits: str) -> None:
    if len(digits) > 20 or digits == "-0" or not -(2**63) <= int(digits) < 2**64:
        raise Inexact


def _double(digits: str) -> None:
    if not _SHORT_DECIMAL.fullmatch(digits) or repr(float(digits)) != digits or digits == "-0.0":
        raise Inexact


# MySQL parses a value; MariaDB keeps its text, and only checks it.
_PARSED = JsonLimits(integer=_integer, fraction=_double, max_depth=90)
_CHECKED = JsonLimits(integer=len, fraction=len, max_depth=30)


@dataclass
class Layout:
    table: str
    """Quoted, with its schema."""
    parses_json: bool = True
    has_exact_keys: bool = True
    max_packet_bytes: int = 2**30
    is_mariadb: bool = False
    replica_listing: str | None = None

    @property
    def key_column(self) -> str:
        """With the collation that tells every two keys apart, by case and by trailing spaces too."""
        collation = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
        return f"id VARCHAR(255) CHARACTER SET utf8mb4 COLLATE {collation} NOT NULL"

    def encode(self, write: Write) -> tuple[str, bool]:
        """The columns `value` and `isbinary`."""
        value = write.value or b""
        if write.is_json and (_PARSED if self.parses_json else _CHECKED).holds(value):
            return value.decode(), False
        return bytes_as_json(value), True
