import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores.common import sql_name
from statecar.stores.endpoints import Address, addresses
from statecar.stores.settings import setting

# As in Go's driver, the password runs to the last @ and is not escaped.
_DSN = re.compile(
    r"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?(?:(?P<network>tcp[46]?|unix)(?:\((?P<address>[^()]*)\))?)?"
    r"/(?P<database>[^/?@]*)(?:\?(?P<options>[^/]*))?",
    re.DOTALL,
)
_TLS_MODES = ("false", "true", "custom", "skip-verify", "preferred")


class Dsn(NamedTuple):
    user: str
    password: str
    address: Address | str
    """Text is the path of a Unix socket."""
    tls: str | None
    connect_timeout: float
    database: str


def _dsn(written: str) -> Dsn:
    if not (dsn := _DSN.fullmatch(written.strip())):
        raise ValueError("must look like user:password@tcp(host:3306)/?options")
    options = dict(parse_qsl(dsn["options"] or ""))
    if any(re.search("ssl|tls", name, re.IGNORECASE) for name in options.keys() - {"tls"}):
        raise ValueError("must ask for TLS with the option tls alone, as in ?tls=true")
    tls = {"0": "false", "1": "true"}.get(mode := options.get("tls", "").lower(), mode) or None
    if tls and tls not in _TLS_MODES:
        raise ValueError(f"must have a tls option that is one of {', '.join(_TLS_MODES)}")
    address = (
        dsn["address"] if dsn["network"] == "unix" else addresses(dsn["address"] or "127.0.0.1", 3306)[0]
    )
    timeout = text.positive_duration(options.get("timeout", "5s"))
    login = dsn["user"] or "", dsn["password"] or ""
    return Dsn(*login, address or "/tmp/mysql.sock", tls, timeout, dsn["database"])


def _password(written: str) -> tuple[str, ...]:
    return (dsn["password"],) if (dsn := _DSN.fullmatch(written.strip())) and dsn["password"] else ()


@dataclass(frozen=True, kw_only=True)
class MySqlSettings:
    dsn: Dsn = setting(  # noqa: RUF009
        "connectionString", parse=_dsn, locates=lambda dsn: dsn.address, secret=_password
    )
    schema: str = setting("schemaName", default="dapr_state_store", parse=sql_name, locates=True)
    table: str = setting("tableName", default="state", parse=sql_name, locates=True)
    timeout: float = setting("timeoutInSeconds", default=20.0, parse=text.positive_duration)
    cleanup_interval: float = setting("cleanupInterval", default=3600.0, parse=text.duration)
    pem_path: str = setting("pemPath", default="")

    def __post_init__(self) -> None:
        if self.dsn.tls == "custom" and not self.pem_path:
            raise Misconfigured("tls=custom needs pemPath, the path of the CA's certificate", "MissingField")
        if self.dsn.database not in ("", self.schema):
            raise Misconfigured("connectionString names a database: move that name to schemaName")

    @property
    def tls(self) -> str:
        return self.dsn.tls or ("true" if self.pem_path else "false")
