import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores.settings import setting

_URI = re.compile(r"mongodb(?:\+srv)?://(?:[^:/@]*(?::([^/@]*))?@)?([^/?@]+)(?:/[^?@]*)?(?:\?.*)?")
_SECRET_OPTION = re.compile(r"(?:password|authMechanismProperties)=([^&]+)", re.IGNORECASE)
_TLS_ON = re.compile(r"^mongodb\+srv:|\b(?:tls|ssl)=true", re.IGNORECASE)
_READ_CONCERNS = ("local", "majority", "available", "linearizable", "snapshot")


def _uri(written: str) -> str:
    if not _URI.fullmatch(written.strip()):
        raise ValueError(
            "must be a mongodb:// or mongodb+srv:// URL, with special characters percent-encoded"
        )
    return written.strip()


def _hosts_of(uri: str) -> str:
    return match[2] if (match := _URI.fullmatch(uri)) else ""


def _hosts(written: str) -> str:
    if re.search(r"[/?@]", written):
        raise ValueError("must be host:port, with no scheme or password; a URL goes in connectionString")
    return ",".join(text.comma_list(written))


def _secrets(written: str) -> tuple[str, ...]:
    match = _URI.fullmatch(written.strip())
    found = [*_SECRET_OPTION.findall(written), *([match[1]] if match and match[1] else [])]
    return (*found, *map(unquote, found))


def _write_concern(written: str) -> int | str:
    if not re.fullmatch(r"majority|[1-9][0-9]?", word := written.strip().lower()):
        raise ValueError("must be majority, or a number of members from 1")
    return int(word) if word.isdigit() else word


def _read_concern(written: str) -> str:
    if (word := written.strip().lower()) not in _READ_CONCERNS:
        raise ValueError(f"must be one of {', '.join(_READ_CONCERNS)}")
    return word


@dataclass(frozen=True, kw_only=True)
class MongoSettings:
    connection: str = setting("connectionString", default="", parse=_uri, locates=_hosts_of, secret=_secrets)
    host: str = setting("host", default="", parse=_hosts, locates=True)
    server: str = setting("server", default="", parse=_hosts, locates=True)
    username: str = setting("username", default="")
    password: str = setting("password", default="", parse=str, secret=lambda written: (unquote(written),))
    params: str = setting("params", default="", secret=_secrets)
    database: str = setting("databaseName", default="daprStore", locates=True)
    collection: str = setting("collectionName", default="daprCollection", locates=True)
    write_concern: int | str = setting("writeConcern", default=1, parse=_write_concern)
    read_concern: str = setting("readConcern", default="local", parse=_read_concern)
    timeout: float = setting("operationTimeout", default=5.0, parse=text.positive_duration)

    def __post_init__(self) -> None:
        if self.connection:
            if _TLS_ON.search(self.params) and not _TLS_ON.search(self.connection):
                raise Misconfigured("connectionString replaces params, so put tls=true into it")
            return
        if not (self.host or self.server):
            raise Misconfigured("add connectionString, host or server to spec.metadata", "MissingField")
        if self.host and self.server:
            raise Misconfigured("give host or server, not both")

    @property
    def uri(self) -> str:
        if self.connection:
            return self.connection
        # Dapr puts these into a URL as they are, so its users have percent-encoded them.
        user, password = (quote(unquote(part), safe="") for part in (self.username, self.password))
        login = f"{user}:{password}@" if user and password else ""
        start = f"mongodb://{login}{self.host}" if self.host else f"mongodb+srv://{login}{self.server}"
        return f"{start}/{quote(self.database)}?{self.params.removeprefix('?')}".removesuffix("?")
