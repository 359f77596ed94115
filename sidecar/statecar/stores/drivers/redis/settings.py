import re
import ssl
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores._shared.cloud_settings import AwsSettings, EntraSettings
from statecar.stores._shared.tls import check_pems, client_context
from statecar.stores.settings import setting, unsupported

Address = tuple[str, int]

_DEFAULT_PORT = 6379
_DEFAULT_TIMEOUT = 5.0
_NEVER = 365 * 86400.0

NO_INDEXES_ON_CLUSTER = (
    "Redis Cluster cannot have indexes: an index changes in the same script as a value, and a script "
    "cannot reach two slots. Remove indexes, or use one server or Sentinel"
)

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
    # For pub/sub, but listed for Dapr's state store too.
    "redeliverInterval",
    "processingTimeout",
)


def _hosts(written: str) -> tuple[tuple[str, int | None], ...]:
    try:
        if not (hosts := tuple(map(_host, text.comma_list(written)))):
            raise ValueError
    except ValueError:
        raise ValueError(
            "must be host:port, with no scheme, password or options; those go in enableTLS and redisPassword"
        ) from None
    return hosts


def _host(written: str) -> tuple[str, int | None]:
    parts = urlsplit(f"//{written}")
    if not re.fullmatch(r"[\w.:%\[\]-]+", written) or not parts.hostname or parts.port == 0:
        raise ValueError
    parts.hostname.encode("idna")  # as the resolver will: a label may be empty or too long
    return parts.hostname, parts.port


def _unless_default(port: int | None) -> int | None:
    return None if port == _DEFAULT_PORT else port


def _place(hosts: tuple[tuple[str, int | None], ...]) -> Hashable:
    return frozenset((host, _unless_default(port)) for host, port in hosts)


def _count(written: str) -> int:
    if (number := text.integer(written)) < 0:
        raise ValueError("must be 0 or more")
    return number


def _port(written: str) -> int:
    if not 0 < (number := text.integer(written)) < 2**16:
        raise ValueError("must be from 1 to 65535")
    return number


def _timeout(written: str) -> float:
    """As in Dapr, 0 is the default and -1 is no limit."""
    seconds = text.milliseconds(written)
    return _NEVER if seconds < 0 else seconds or _DEFAULT_TIMEOUT


def _strong_timeout(written: str) -> float:
    if (seconds := text.milliseconds(written)) < 0.001:
        raise ValueError("must be 1ms or longer")
    return seconds


def _is_cluster(written: str) -> bool:
    if (word := written.strip().lower()) not in ("node", "cluster"):
        raise ValueError("must be node or cluster; for Sentinel, remove it and set failover to true")
    return word == "cluster"


def _pem(written: str) -> str:
    if "-----BEGIN " not in written:
        raise ValueError("must be PEM text that starts with -----BEGIN, not a path or base64")
    return written[written.index("-----BEGIN ") :]


def _cache_name(written: str) -> str:
    """AWS keeps names in lower case, and a token must be signed for the name that it keeps."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name := written.strip().lower()):
        raise ValueError("must be the name of the cache, replication group or cluster, not its host or ARN")
    return name


def _aws_service(written: str) -> str:
    if (word := written.strip().lower()) not in ("elasticache", "elasticache-serverless", "memorydb"):
        raise ValueError("must be elasticache, elasticache-serverless or memorydb")
    return word


@dataclass(frozen=True, kw_only=True)
class RedisSettings(EntraSettings, AwsSettings):
    hosts: tuple[tuple[str, int | None], ...] = setting("redisHost", parse=_hosts, locates=_place)
    port: int | None = setting("redisPort", default=None, parse=_port, locates=_unless_default)
    database: int = setting("redisDB", default=0, parse=_count, locates=True)
    username: str | None = setting("redisUsername", default=None)
    password: str | None = setting("redisPassword", default=None, secret=True)
    cluster: bool = setting("redisType", default=False, parse=_is_cluster)
    failover: bool = setting("failover", default=False, parse=text.boolean)
    master_name: str = setting("sentinelMasterName", default="", locates=True)
    sentinel_username: str | None = setting("sentinelUsername", default=None)
    sentinel_password: str | None = setting("sentinelPassword", default=None, secret=True)
    tls: bool = setting("enableTLS", default=False, parse=text.boolean)
    skip_verification: bool = setting("insecureSkipTLSVerify", default=False, parse=text.boolean)
    ca_cert: str = setting("caCert", default="", parse=_pem)
    client_cert: str = setting("clientCert", default="", parse=_pem)
    client_key: str = setting("clientKey", default="", parse=_pem, secret=True)
    dial_timeout: float = setting("dialTimeout", default=_DEFAULT_TIMEOUT, parse=_timeout)
    read_timeout: float = setting("readTimeout", default=_DEFAULT_TIMEOUT, parse=_timeout)
    pool_size: int = setting("poolSize", default=0, parse=_count)
    strong_replicas: int | None = setting("strongReplicas", default=None, parse=_count)
    strong_timeout: float = setting("strongTimeout", default=1.0, parse=_strong_timeout)
    entra_id: bool = setting("useEntraID", "useAzureAD", default=False, parse=text.boolean)
    aws_iam: bool = setting("useAWSIAM", default=False, parse=text.boolean)
    aws_cache_name: str = setting("awsCacheName", default="", parse=_cache_name)
    given_aws_service: str = setting("awsService", default="", parse=_aws_service)
    # Unlike in AWS's own stores, redisHost alone says where the data is.
    region: str | None = setting("region", "awsRegion", default=None)
    endpoint: ClassVar[None] = None  # type: ignore[misc]
    oidc: bool = setting("useOIDC", default=False, parse=unsupported("use redisPassword"))

    def __post_init__(self) -> None:
        if self.port and any(port not in (None, self.port) for _, port in self.hosts):
            raise Misconfigured("redisPort differs from the port in redisHost: remove one of them")
        self._check_topology()
        self._check_tls()
        self._check_cloud_login()

    @property
    def addresses(self) -> list[Address]:
        return [(host, port or self.port or _DEFAULT_PORT) for host, port in self.hosts]

    @property
    def aws_service(self) -> str:
        if self.given_aws_service:
            return self.given_aws_service
        host = self.hosts[0][0]
        if re.search(r"\.memorydb\.[^.]+\.amazonaws\.", host):
            return "memorydb"
        return "elasticache-serverless" if re.search(r"\.serverless\.[^.]+\.cache\.", host) else "elasticache"

    def tls_context(self) -> ssl.SSLContext:
        verify: Literal["nothing", "name"] = "nothing" if self.skip_verification else "name"
        return client_context(self.ca_cert, self.client_cert, self.client_key, verify=verify)

    def _check_topology(self) -> None:
        if self.failover and not self.master_name:
            raise Misconfigured("failover needs sentinelMasterName in spec.metadata", "MissingField")
        if not self.failover and (self.master_name or self.sentinel_username or self.sentinel_password):
            raise Misconfigured("the sentinel fields need failover: set it to true, or remove them")
        if len(self.hosts) > 1 and not (self.cluster or self.failover):
            raise Misconfigured(
                "redisHost lists several servers: set redisType to cluster, or failover to true for Sentinel"
            )
        if self.cluster and self.database:
            raise Misconfigured("remove redisDB: with redisType cluster the data is in database 0")

    def _check_cloud_login(self) -> None:
        if not self.aws_iam and (self.aws_cache_name or self.given_aws_service):
            raise Misconfigured("awsCacheName and awsService need useAWSIAM: set it to true, or remove them")
        if not (self.entra_id or self.aws_iam):
            return
        if self.entra_id and self.aws_iam:
            raise Misconfigured("set useEntraID or useAWSIAM, not both")
        switch = "useEntraID (useAzureAD)" if self.entra_id else "useAWSIAM"
        if not self.tls:
            raise Misconfigured(f"{switch} needs enableTLS, or its token would be sent in the clear")
        if self.password:
            raise Misconfigured(f"{switch} logs in with a token: remove redisPassword")
        if self.entra_id:
            if self.username:
                raise Misconfigured(f"{switch} takes the user from the token: remove redisUsername")
            self.check_sign_in()
        else:
            if not (self.username and self.aws_cache_name):
                raise Misconfigured(f"{switch} needs redisUsername and awsCacheName", "MissingField")
            AwsSettings.__post_init__(self)

    def _check_tls(self) -> None:
        if not self.tls and (self.ca_cert or self.client_cert or self.client_key):
            raise Misconfigured("caCert, clientCert and clientKey need enableTLS: set it to true")
        if bool(self.client_cert) != bool(self.client_key):
            raise Misconfigured("set both clientCert and clientKey, or neither", "MissingField")
        if self.ca_cert and self.skip_verification:
            raise Misconfigured("insecureSkipTLSVerify would leave caCert unused: remove one of them")
        check_pems(self.ca_cert, self.client_cert, self.client_key)
