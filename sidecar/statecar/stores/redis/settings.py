from dataclasses import dataclass
from urllib.parse import urlsplit

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores.settings import setting, unsupported

Address = tuple[str, int]

INERT_FIELDS = (
    "redisMaxRetries",
    "maxRetries",
    "redisMinRetryInterval",
    "maxRetryBackoff",
    "redisMaxRetryInterval",
    "writeTimeout",
    "minIdleConns",
    "maxConnAge",
    "poolTimeout",
    "idleTimeout",
    "idleCheckFrequency",
    "queryIndexes",
)


def _hosts(written: str) -> tuple[tuple[str, int | None], ...]:
    try:
        parts = [urlsplit(f"//{host}") for host in text.comma_list(written)]
        hosts = tuple((part.hostname or "", part.port) for part in parts)
        if not hosts or any(part.path or part.username is not None or not part.hostname for part in parts):
            raise ValueError
    except ValueError:
        raise ValueError(
            "must be host:port, with no scheme or password; those go in enableTLS and redisPassword"
        ) from None
    return hosts


def _count(written: str) -> int:
    if (number := text.integer(written)) < 0:
        raise ValueError("must be 0 or more")
    return number


def _timeout(written: str) -> float | None:
    seconds = text.milliseconds(written)
    return seconds if seconds > 0 else None


@dataclass(frozen=True, kw_only=True)
class RedisSettings:
    hosts: tuple[tuple[str, int | None], ...] = setting("redisHost", parse=_hosts, locates=True)
    port: int | None = setting("redisPort", default=None, parse=_count, locates=True)
    database: int = setting("redisDB", default=0, parse=_count, locates=True)
    username: str | None = setting("redisUsername", default=None)
    password: str | None = setting("redisPassword", default=None, secret=True)
    dial_timeout: float | None = setting("dialTimeout", default=None, parse=_timeout)
    read_timeout: float | None = setting("readTimeout", default=None, parse=_timeout)
    pool_size: int = setting("poolSize", default=0, parse=_count)
    strong_replicas: int | None = setting("strongReplicas", default=None, parse=_count)
    strong_timeout: float | None = setting("strongTimeout", default=None, parse=_timeout)
    entra_id: bool = setting("useEntraID", default=False, parse=unsupported("use redisPassword"))
    oidc: bool = setting("useOIDC", default=False, parse=unsupported("use redisPassword"))

    def __post_init__(self) -> None:
        if self.port and any(port not in (None, self.port) for _, port in self.hosts):
            raise Misconfigured("redisPort differs from the port in redisHost: remove one of them")

    @property
    def addresses(self) -> list[Address]:
        return [(host, port or self.port or 6379) for host, port in self.hosts]
