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
    r"/[^/?@]*(?:\?(?P<options>[^/]*))?",
    re.DOTALL,
)
_TLS_MODES = ("false", "true", "custom", "skip-verify", "preferred")


class Dsn(NamedTuple):
    user: str
    password: str
    address: Address | str
    """Text is the path of a Unix socket."""
    tls: str
    connect_timeout: float


def _dsn(written: str) -> Dsn:
    if not (dsn := _DSN.fullmatch(written.strip())):
        raise ValueError("must look like user:password@tcp(host:3306)/?options")
    options = dict(parse_qsl(dsn["options"] or ""))
    tls = {"0": "false", "1": "true"}.get(mode := options.get("tls", "false").lower(), mode)
    if tls not in _TLS_MODES:
        raise ValueError(f"must have a tls option that is one of {', '.join(_TLS_MODES)}")
    address = (
        dsn["address"] if dsn["network"] == "unix" else addresses(dsn["address"] or "127.0.0.1", 3306)[0]
    )
    timeout = text.positive_duration(options.get("timeout", "5s"))
    return Dsn(dsn["user"] or "", dsn["password"] or "", address or "/tmp/mysql.sock", tls, timeout)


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
