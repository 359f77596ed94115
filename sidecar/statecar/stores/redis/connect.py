"""Opens a connection with redis-py, which handles the handshake, and hands it to a `Pipe`."""

import asyncio
from typing import cast

import redis.exceptions
from redis.asyncio import Connection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from statecar.errors import CredentialsRefused, Misconfigured, Unavailable
from statecar.stores.redis.pipe import Pipe
from statecar.stores.redis.settings import Address, RedisSettings

_DEFAULT_TIMEOUT = 5.0


class _Handshake(Connection):
    @property
    def transport(self) -> asyncio.Transport:
        assert self._writer is not None
        return cast(asyncio.Transport, self._writer.transport)

    def __del__(self, _warnings: object = None) -> None:
        """The pipe closes the transport, so there is nothing to warn of."""


def describe(address: Address) -> str:
    return f"Redis at {address[0]}:{address[1]}"


async def connect(address: Address, settings: RedisSettings, extra_patience: float = 0) -> Pipe:
    dial_timeout = settings.dial_timeout or _DEFAULT_TIMEOUT
    handshake = _Handshake(
        host=address[0],
        port=address[1],
        db=settings.database,
        username=settings.username,
        password=settings.password,
        protocol=2,
        socket_connect_timeout=dial_timeout,
        socket_timeout=dial_timeout,
        socket_keepalive=True,
        retry=Retry(NoBackoff(), 0),
    )
    try:
        await handshake.connect()  # type: ignore[no-untyped-call]
    except BaseException as error:
        await handshake.disconnect(nowait=True)
        if isinstance(error, redis.exceptions.AuthenticationError):
            raise CredentialsRefused(
                f"{describe(address)} refused the credentials: check redisPassword and redisUsername"
            ) from None
        if isinstance(error, redis.exceptions.ResponseError):
            raise Misconfigured(f"{describe(address)} refused the connection's settings: {error}") from None
        if isinstance(error, redis.exceptions.RedisError | OSError):
            raise Unavailable(f"cannot reach {describe(address)}; check redisHost: {error}") from None
        raise
    timeout = (settings.read_timeout or _DEFAULT_TIMEOUT) + extra_patience
    return Pipe(handshake.transport, describe(address), timeout, owner=handshake)
