"""Who may call: the API token, and no web page that was not allowed."""

import functools
import ipaddress
from urllib.parse import urlsplit

from statecar.process.config import LOOPBACK
from statecar.transport.common.reporting import BAD_ORIGIN, BAD_TOKEN
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import Reply, error_reply

_NO_TOKEN_NEEDED = frozenset({b"/v1.0/healthz", b"/v1.0/healthz/outbound"})
# Nobody can register a name under these, so no web page can come from one.
_PRIVATE_SUFFIXES = (".localhost", ".localdomain", ".local", ".internal")


class Guard:
    def __init__(self, sidecar: Sidecar) -> None:
        config = sidecar.config
        self._accepts_token = sidecar.accepts_token
        self._count = sidecar.reporter.count
        self._needs_token = bool(config.api_token)
        self._origins = {origin.encode() for origin in config.allowed_origins}
        self._any_origin = b"*" in self._origins
        self._usual_host = b""
        """The last one that passed, as an app sends the same with each call."""
        self._allowed_hosts = {urlsplit(origin).hostname for origin in config.allowed_origins}
        # No browser reaches a Unix socket, whose clients make up a host name.
        self._checks_host = not config.socket_folder and {*config.listen_addresses} <= {
            *LOOPBACK,
            "localhost",
        }

    def refusal(self, path: bytes, headers: dict[bytes, bytes]) -> Reply | None:
        is_usual = (
            headers.get(b"host") == self._usual_host
            and b"origin" not in headers
            and b"sec-fetch-site" not in headers
        )
        if not (is_usual or self._any_origin) and self._is_foreign_page(headers):
            message = (
                "requests from a web page of another origin, or for a public host name, are refused: "
                "call localhost, or list the origin in --allowed-origins"
            )
            self._count(BAD_ORIGIN)
            return error_reply(403, BAD_ORIGIN.error_code, message)
        if (
            self._needs_token
            and not self._accepts_token(headers.get(b"dapr-api-token", b""))
            and path not in _NO_TOKEN_NEEDED
        ):
            self._count(BAD_TOKEN)
            return Reply(401, b"invalid api token\n", [(b"content-type", b"text/plain; charset=utf-8")])
        return None

    def _is_foreign_page(self, headers: dict[bytes, bytes]) -> bool:
        host = headers.get(b"host", b"")
        if origin := headers.get(b"origin"):
            return origin not in self._origins and not (
                origin == b"http://" + host and _public_name(host) is None
            )
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            return True
        # A page whose own name was pointed at loopback sends no Origin with a GET.
        if self._checks_host and (name := _public_name(host)) is not None and name not in self._allowed_hosts:
            return True
        self._usual_host = host
        return False


@functools.lru_cache(maxsize=16)
def _public_name(host_header: bytes) -> str | None:
    name = host_header.decode("latin-1").lower().partition(":")[0].rstrip(".")
    if "." not in name or name.endswith(_PRIVATE_SUFFIXES):
        return None
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name
    return None
