import os
import ssl
from urllib.parse import urlencode

import asyncpg

from statecar.errors import CredentialsRefused, Misconfigured, Throttled, Unavailable
from statecar.stores.postgresql.settings import PostgresSettings

# Keywords of libpq and of Dapr's client that asyncpg would send to the server as settings.
_CLIENT_ONLY = (
    *("pool_", "keepalives", "tcp_user_timeout", "connect_timeout", "hostaddr", "sslsni", "gssencmode"),
    *("channel_binding", "default_query_exec_mode", "statement_cache_", "description_cache_"),
)


async def connect(settings: PostgresSettings) -> "asyncpg.Connection[asyncpg.Record]":
    options = {"application_name": "statecar", "target_session_attrs": "primary"} | settings.options
    timeout = int(options.get("connect_timeout", 0)) or min(5, settings.timeout / 2)
    if "sslrootcert" in options:
        options.setdefault("sslmode", "verify-full" if options["sslrootcert"] == "system" else "verify-ca")
    mode = options.get("sslmode", "")
    if mode.startswith("verify") and options.get("sslrootcert", os.getenv("PGSSLROOTCERT")) in (
        None,
        "system",
    ):
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
    if "hostaddr" in options and not (mode == "verify-full" and "host" in options):
        options["host"] = options["hostaddr"]
    hosts = options.pop("host", "")
    server = f"PostgreSQL at {hosts}:{options.get('port', 5432)}"
    query = urlencode({name: value for name, value in options.items() if not name.startswith(_CLIENT_ONLY)})
    try:
        return await asyncpg.connect(
            f"postgresql://?{query}",
            host=hosts.split(",") if hosts else None,
            port=_ports(options.get("port", "5432")) if hosts else None,
            timeout=timeout,
            statement_cache_size=0,
        )
    except asyncpg.PostgresError as error:
        code = error.sqlstate or ""
        # PgBouncer gives every refusal the code of a protocol violation.
        if code.startswith("28") or "authentication failed" in str(error):
            raise CredentialsRefused(f"{server} refused the credentials: {error}") from None
        if code.startswith("53"):
            raise Throttled(f"{server} refused the connection: {error}") from None
        kind = Unavailable if code.startswith(("08", "57")) else Misconfigured
        raise kind(f"{server} refused the connection: {error}") from None
    except ssl.SSLCertVerificationError as error:
        raise Misconfigured(
            f"the certificate of {server} is not trusted; check sslRootCert: {error}"
        ) from None
    except (ValueError, FileNotFoundError) as error:
        raise Misconfigured(f"check connectionString and the files that it names: {error}") from None
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise Unavailable(f"cannot reach {server}: {str(error) or 'no answer in time'}") from None


def _ports(written: str) -> list[int]:
    return [int(port) for port in written.split(",")]
