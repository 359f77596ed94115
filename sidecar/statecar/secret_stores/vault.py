"""HashiCorp Vault's key/value engine, version 2."""

import asyncio
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import hvac  # type: ignore[import-untyped]
import requests  # type: ignore[import-untyped, unused-ignore]
from hvac import exceptions as vault_errors

from statecar.errors import CredentialsRefused, Misconfigured, Unavailable
from statecar.secret_stores.reader import NoSuchSecret, Read, Secret, as_json, as_texts
from statecar.secret_stores.settings import VaultSettings
from statecar.stores._shared.tls import client_context
from statecar.text import quote

_SOCKET_TIMEOUT = 10


async def connect(settings: VaultSettings, stack: AsyncExitStack) -> Read:
    session = stack.enter_context(requests.Session())
    session.trust_env = False  # as in Dapr, no proxy is used
    session.mount("https://", _Tls(await asyncio.to_thread(_context, settings), settings.server_name))
    # hvac blocks. On the loop's own threads, a Vault that hangs would hold up files and DNS.
    threads = ThreadPoolExecutor(4, "vault")
    stack.callback(threads.shutdown, wait=False, cancel_futures=True)
    return lambda name: asyncio.wrap_future(threads.submit(_read, settings, session, name))


def _read(settings: VaultSettings, session: requests.Session, name: str) -> Secret:
    client = hvac.Client(settings.address, _token(settings), session=session, timeout=_SOCKET_TIMEOUT)
    path = f"{settings.prefix}/{name}" if settings.uses_prefix else name
    where = quote(f"{settings.engine}/data/{path}")
    try:
        reply = client.secrets.kv.v2.read_secret_version(
            path, mount_point=settings.engine, raise_on_deleted_version=True
        )
    except vault_errors.InvalidPath:
        raise NoSuchSecret(f"Vault has nothing at {where}, or the engine is not KV version 2") from None
    except (vault_errors.Forbidden, vault_errors.Unauthorized):
        raise CredentialsRefused(f"Vault's token has expired, is wrong, or may not read {where}") from None
    except vault_errors.InvalidRequest:
        raise Misconfigured("Vault refused the request: check vaultAddr, and its https or http") from None
    except vault_errors.VaultDown:
        raise Unavailable("Vault is sealed or down") from None
    except requests.exceptions.SSLError:
        raise Unavailable("TLS with Vault failed: check vaultAddr, caPem and tlsServerName") from None
    except (requests.ConnectionError, requests.Timeout):
        raise Unavailable("Vault does not answer at vaultAddr") from None
    members = reply["data"]["data"]
    return {name: as_json(members)} if settings.as_text else as_texts(members)


def _token(settings: VaultSettings) -> str:
    """The file is read each time, as Vault Agent replaces it."""
    if settings.token:
        return settings.token
    try:
        token = Path(settings.token_file).read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Misconfigured(f"cannot read vaultTokenMountPath: {error.strerror}") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise Misconfigured("the file at vaultTokenMountPath must hold the token alone")
    return token


def _context(settings: VaultSettings) -> ssl.SSLContext:
    if settings.skip_verify:
        return client_context(verify="nothing")
    if settings.ca_pem:
        return client_context(settings.ca_pem, ca_field="caPem")
    if settings.ca_folder:
        path = Path(settings.ca_folder)
        try:
            files = [each for each in (path, *path.rglob("*")) if each.is_file()]
            pems = "\n".join(each.read_text(errors="replace") for each in files)
        except OSError as error:
            raise Misconfigured(f"cannot read caPath: {error.strerror}") from None
        if not pems:
            raise Misconfigured("metadata caPath must name a folder of PEM files")
        return client_context(pems, ca_field="caPath")
    return client_context(Path(settings.ca_file) if settings.ca_file else None)


class _Tls(requests.adapters.HTTPAdapter):
    """Trusts only what the context does. requests would add its own authorities."""

    def __init__(self, context: ssl.SSLContext, server_name: str) -> None:
        super().__init__()
        self._options = {
            "ssl_context": context,
            "cert_reqs": context.verify_mode,
            "server_hostname": server_name or None,
        }

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        return super().build_connection_pool_key_attributes(request, verify, cert)[0], self._options

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        pass
