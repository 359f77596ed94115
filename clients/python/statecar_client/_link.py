"""Finds the sidecar, sends it requests, and decides which may be sent again."""

import asyncio
import contextlib
import os
import random
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import httpx

from statecar_client._errors import (
    Conflict,
    IdempotencyKeyReused,
    OutcomeUnknown,
    OutOfBounds,
    PatchFailed,
    StatecarError,
    Unavailable,
    error_in,
)
from statecar_client._values import encode

# The sidecar keeps these as the reply to an idempotency key, so they also speak for an earlier try.
_SETTLED = (Conflict, OutOfBounds, PatchFailed, IdempotencyKeyReused)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def segment(text: str) -> str:
    """Bare, "." and ".." would be taken for steps of the path."""
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def pauses() -> Iterator[float]:
    longest = 0.01
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(longest * 2, 1)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _find_sidecar() -> str:
    if port := _variable("STATECAR_HTTP_PORT"):  # behind daprd, whose own address is in the others
        return f"127.0.0.1:{port}"
    return _variable("DAPR_HTTP_ENDPOINT") or f"127.0.0.1:{_variable('DAPR_HTTP_PORT') or 3500}"


class Link:
    """Its methods are coroutines. In a `BlockingLink` they block instead, and so never suspend."""

    def __init__(self, endpoint: str | None, token: str | None, timeout: float, retry_for: float) -> None:
        self.timeout, self.retry_for = timeout, retry_for
        address = endpoint or _find_sidecar()
        url = urlsplit(address if "://" in address else f"http://{address}")
        is_file = url.scheme == "unix"
        if not (is_file or (url.scheme in ("http", "https") and url.hostname and url.port != 0)):
            raise ValueError("the sidecar's address must be like http://127.0.0.1:3500 or unix:///FILE")
        self._base = "http://localhost" if is_file else url.geturl().rstrip("/")
        self._shown = url.path if is_file else url.netloc.rpartition("@")[2]
        token = _variable("DAPR_API_TOKEN") if token is None else token.strip()
        if not token.isprintable():
            raise ValueError("the API token has a control character")
        self._headers = {b"dapr-api-token": token.encode()} if token else {}
        # With a limit, callers that wait for a lock could keep its holder from renewing it.
        self._open(uds=url.path if is_file else None, limits=httpx.Limits(max_keepalive_connections=100))

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        *,
        headers: Mapping[bytes, bytes] | None = None,
        timeout: float | None = None,
    ) -> httpx.Request:
        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        return httpx.Request(
            method,
            self._base + path + (f"?{urlencode(parameters, quote_via=quote)}" if parameters else ""),
            headers={b"content-type": b"application/json", **self._headers, **(headers or {})},
            content=None if body is None else encode(body),
            extensions={"timeout": httpx.Timeout(self.timeout if timeout is None else timeout).as_dict()},
        )

    async def call(self, request: httpx.Request, *, writes: bool, may_resend: bool) -> httpx.Response:
        give_up, waits = time.monotonic() + self.retry_for, pauses()
        doubt: OutcomeUnknown | None = None
        while True:
            try:
                with self._failures(writes):
                    reply = await self._send(request)
                if reply.is_success:
                    return reply
                raise error_in(reply.status_code, reply.content, writes=writes)
            except StatecarError as error:
                doubt = error if isinstance(error, OutcomeUnknown) else doubt
                is_transient = isinstance(error, Unavailable | OutcomeUnknown)
                if not (is_transient and may_resend and time.monotonic() < give_up):
                    if doubt and doubt is not error and not isinstance(error, _SETTLED):
                        raise doubt from error  # this try wrote nothing, but an earlier one may have
                    raise
            await self.sleep(next(waits))

    async def stream(self, request: httpx.Request) -> AsyncGenerator[bytes]:
        with self._failures(writes=False):
            async with contextlib.aclosing(self._stream(request)) as pieces:
                async for piece in pieces:
                    yield piece

    @contextlib.contextmanager
    def _failures(self, writes: bool) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            kind = OutcomeUnknown if writes and not isinstance(error, _NEVER_SENT) else Unavailable
            raise kind(f"no answer from a sidecar at {self._shown}: {error!r}") from error

    def _open(self, **options: Any) -> None:
        raise NotImplementedError

    async def _send(self, request: httpx.Request) -> httpx.Response:
        raise NotImplementedError

    def _stream(self, request: httpx.Request) -> AsyncGenerator[bytes]:
        raise NotImplementedError

    async def sleep(self, seconds: float) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError


class AsyncLink(Link):
    def _open(self, **options: Any) -> None:
        self._client = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(**options), trust_env=False)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return await self._client.send(request)

    async def _stream(self, request: httpx.Request) -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(await self._client.send(request, stream=True)) as reply:
            if not reply.is_success:
                raise error_in(reply.status_code, await reply.aread(), writes=False)
            async for piece in reply.aiter_bytes():
                yield piece

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._client.aclose()


class BlockingLink(Link):
    def _open(self, **options: Any) -> None:
        self._client = httpx.Client(transport=httpx.HTTPTransport(**options), trust_env=False)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return self._client.send(request)

    async def _stream(self, request: httpx.Request) -> AsyncGenerator[bytes]:
        with contextlib.closing(self._client.send(request, stream=True)) as reply:
            if not reply.is_success:
                raise error_in(reply.status_code, reply.read(), writes=False)
            for piece in reply.iter_bytes():
                yield piece

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        self._client.close()
