"""What Azure's stores share: Entra ID, a transport that sends each write once, and the meaning of faults."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, cast

import aiohttp
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.core.pipeline.transport import AioHttpTransport
from azure.identity import CredentialUnavailableError
from azure.identity import aio as identity

from statecar.errors import (
    BadRequest,
    CredentialsRefused,
    Misconfigured,
    OutcomeUnknown,
    StateError,
    StoreFailure,
    Throttled,
    TooLarge,
    Unavailable,
)
from statecar.stores._shared.cloud_settings import NO_AZURE_METHOD, EntraSettings
from statecar.stores._shared.throttling import asked_wait
from statecar.stores._shared.tls import client_context

_MEANINGS: dict[int, type[StateError]] = {
    400: BadRequest,
    401: CredentialsRefused,
    403: CredentialsRefused,
    413: TooLarge,
}


class _Lost(Exception):
    """Not one of aiohttp's or Azure's errors, so that none of their layers sends the request again."""


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    changes = request.method not in ("GET", "HEAD")
    try:
        response = await send(request)
        if changes:
            await response.read()
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise
    except (aiohttp.ClientError, OSError) as error:
        if changes:
            raise _Lost(f"the reply was lost: {error}") from None
        raise
    is_busy = response.headers.get("x-ms-error-code") == "ServerBusy"
    if response.status == 503:  # Table Storage may give the code only in the body
        is_busy = is_busy or b'"ServerBusy"' in await response.read()
    if response.status == 429 or is_busy:
        response.release()
        raise Throttled("Azure is throttling this account's requests", asked_wait(response.headers))
    if changes and (response.status == 408 or response.status >= 500):
        raise _Lost(f"the service answered {response.status} {response.reason}")
    return response


async def transport(stack: AsyncExitStack, *, send_once: bool = True, **timeouts: float) -> AioHttpTransport:
    context = await asyncio.to_thread(client_context)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context),
        middlewares=(_send_once,) if send_once else (),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        trust_env=True,
    )
    await stack.enter_async_context(session)
    return AioHttpTransport(session=session, session_owner=False, connection_timeout=5, **timeouts)


async def entra_credential(settings: EntraSettings, stack: AsyncExitStack) -> AsyncTokenCredential:
    """The first of the allowed methods that is set up. One that fails never gives way to another identity."""
    # The client would sleep out a throttle itself, past the call's deadline.
    options: dict[str, Any] = {"retry_total": 1, "retry_status": 0}
    options["transport"] = await transport(stack, send_once=False, read_timeout=5)
    try:
        credential = await asyncio.to_thread(_first_credential, settings, options)
    except (ValueError, TypeError, OSError) as error:
        raise Misconfigured(f"Entra ID: {error}") from None
    stack.push_async_callback(credential.close)
    return credential


def _first_credential(settings: EntraSettings, options: dict[str, Any]) -> AsyncTokenCredential:
    tenant, client = settings.tenant_id, settings.client_id
    login = {"authority": settings.cloud.authority, **options}
    for method in settings.usable_methods:
        if method == "creds":
            return identity.ClientSecretCredential(tenant, client, settings.client_secret, **login)
        if method == "cert":
            return identity.CertificateCredential(
                tenant,
                client,
                settings.certificate_file or None,
                certificate_data=settings.certificate_data or None,
                password=settings.certificate_password or None,
                **login,
            )
        if method == "wi" and os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
            return identity.WorkloadIdentityCredential(tenant_id=tenant, client_id=client, **login)
        if method == "mi":
            return identity.ManagedIdentityCredential(client_id=client or None, **options)
        if method == "cli":
            return identity.AzureCliCredential()
    raise Misconfigured(NO_AZURE_METHOD)


@contextmanager
def translated(title: str, *, writes: bool) -> Iterator[None]:
    """A write whose outcome is unknown raises `_Lost`, so any other fault means that nothing was written."""
    try:
        yield
    except _Lost as error:
        raise (OutcomeUnknown if writes else Unavailable)(f"{title}: {error}") from None
    except (ServiceRequestError, ServiceResponseError, aiohttp.ClientError) as error:
        raise Unavailable(f"{title}: {error}") from None
    except ClientAuthenticationError as error:
        raise _sign_in_failure(f"{title}: {_first_line(error)}", error) from None
    except HttpResponseError as error:
        status = error.status_code or 0
        meaning = _MEANINGS.get(status, StoreFailure if 400 < status < 500 and status != 408 else Unavailable)
        if writes and 200 <= status < 300:  # applied, but the reply could not be decoded
            meaning = OutcomeUnknown
        raise meaning(f"{title}: {_first_line(error)}") from None
    except AzureError as error:
        raise (OutcomeUnknown if writes else Unavailable)(f"{title}: {error}") from None


def _first_line(error: Exception) -> str:
    """Later lines hold a request id, and can echo the request's signature."""
    return str(error).strip().splitlines()[0][:300]


def _sign_in_failure(message: str, error: BaseException) -> StateError:
    """The client has one exception for every failure to get a token, with the true one among its causes."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ServiceRequestError | ServiceResponseError | aiohttp.ClientError | TimeoutError):
            return Unavailable(f"the identity endpoint did not answer; {message}")
        if isinstance(cause, HttpResponseError) and (reply := cast(Any, cause.response)):
            if reply.status_code == 429:
                return Throttled(message, asked_wait(reply.headers))
            # A managed identity's endpoint answers 404 and 410 while it is being updated.
            return (CredentialsRefused if reply.status_code in (400, 401, 403) else Unavailable)(message)
        cause = cause.__cause__
    # Either the method is not set up, as with a missing file, or the answer was not the endpoint's own.
    is_local = error.__cause__ or isinstance(error, CredentialUnavailableError)
    return (Misconfigured if is_local else Unavailable)(message)
