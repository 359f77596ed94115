"""Logins with a token that expires: a redis-py credential provider that also renews open connections."""

import asyncio
import contextlib
import logging
import pkgutil
import time
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from redis import CredentialProvider

from statecar import extras
from statecar.errors import Unavailable
from statecar.shared_call import SharedCall
from statecar.stores.drivers.redis.pipe import Pipe, pack_command
from statecar.stores.drivers.redis.settings import RedisSettings

log = logging.getLogger(__name__)

RENEW_BEFORE_EXPIRY = 300.0
CHECK_EVERY = 5.0
# One silent server must not hold up the renewals of the others.
_AUTH_TIMEOUT = 30.0


@dataclass(frozen=True)
class Token:
    username: str
    password: str = field(repr=False)
    expires_at: float = field(compare=False)


class TokenProvider(CredentialProvider, ABC):
    title: str
    advice: str
    """What to check when Redis refuses a token."""
    expiry_ends_login: bool
    """Whether the server stops serving a connection when the token that it logged in with expires."""

    def __init__(self, settings: RedisSettings) -> None:
        self.settings = settings
        self._token = Token("", "", 0)
        self._fetching = SharedCall(self._fetch_and_keep)
        self._logins: WeakKeyDictionary[Pipe, Token] = WeakKeyDictionary()

    @abstractmethod
    async def open_client(self, stack: AsyncExitStack) -> None: ...

    @abstractmethod
    async def fetch(self) -> Token: ...

    async def open(self, stack: AsyncExitStack) -> None:
        await self.open_client(stack)
        stack.callback(self._fetching.cancel)
        stack.callback(asyncio.create_task(self._renew_forever()).cancel)

    async def get_credentials_async(self) -> tuple[str, str]:
        token = await self.valid_token()
        return token.username, token.password

    async def valid_token(self) -> Token:
        """Needs the identity service only if the last token has expired."""
        if self._token.expires_at <= time.time():
            await self._refresh()
        return self._token

    def keep_logged_in(self, pipe: Pipe, token: Token) -> None:
        self._logins[pipe] = token

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(self.settings.dial_timeout):
                await self._fetching()
        except TimeoutError:
            raise Unavailable(f"{self.title} gave no token in time: see dialTimeout") from None

    async def _fetch_and_keep(self) -> None:
        self._token = await self.fetch()

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY)
            if self._token.expires_at - time.time() < RENEW_BEFORE_EXPIRY:
                try:
                    await self._refresh()
                except Exception as error:  # a call that needs a new connection shows the whole message
                    log.warning("%s did not renew the token for Redis: %s", self.title, type(error).__name__)
            await asyncio.gather(*(self._renew_login(*login) for login in list(self._logins.items())))

    async def _renew_login(self, pipe: Pipe, used: Token) -> None:
        """AUTH takes its turn among the calls. If it is refused, the old login stands."""
        if used != (token := self._token):
            with contextlib.suppress(Unavailable, TimeoutError):  # the next check tries again
                async with asyncio.timeout(_AUTH_TIMEOUT):
                    reply = await pipe.send(pack_command(("AUTH", token.username, token.password)))
                if reply == b"OK":
                    self._logins[pipe] = used = token
                else:
                    log.warning("Redis refused a renewed token from %s: %s", self.title, self.advice)
        if self.expiry_ends_login and used.expires_at <= time.time():
            pipe.retire()  # so that calls report why there is no token, and not a wrong password


def provider_for(settings: RedisSettings) -> TokenProvider:
    """Imports the cloud's client, so call it off the event loop."""
    switch, extra, name = (
        ("useEntraID", "azure", "entra_id:EntraIdProvider")
        if settings.entra_id
        else ("useAWSIAM", "aws", "aws_iam:AwsIamProvider")
    )
    try:
        provider: type[TokenProvider] = pkgutil.resolve_name(f"{__package__}.{name}")
    except ModuleNotFoundError as error:
        raise extras.missing(switch, extra, error.name) from None
    return provider(settings)
