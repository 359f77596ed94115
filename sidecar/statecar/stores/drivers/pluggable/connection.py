"""Calls to a store's process. None is trusted unless that very process has had `Init`."""

import asyncio
import contextlib
import urllib.parse
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from statecar.errors import BadRequest, Misconfigured, NotSupported, OutcomeUnknown, Unavailable
from statecar.pluggable import messages_pb2 as messages
from statecar.shared_call import SharedCall
from statecar.stores.drivers.pluggable import (
    PluggableSettings,
    failures,
    find_socket,
    folder,
    socket_identity,
)

M = TypeVar("M", bound=Message)

_INIT_SECONDS = 120.0
_WAIT_SECONDS = 10.0
_USED_FEATURES = frozenset({"ETAG", "TRANSACTIONAL", "TTL"})
_CHANNEL_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would wait out an old one's backoff
    ("grpc.max_receive_message_length", -1),
    ("grpc.default_authority", "localhost"),
)


class _Channel:
    """To the process that listened on the socket when this was made."""

    def __init__(self, path: str, component: str) -> None:
        self._path, self._identity = path, socket_identity(path)
        self._headers = (("x-component-instance", component),)
        self._grpc = grpc.aio.insecure_channel(f"unix:{urllib.parse.quote(path)}", _CHANNEL_OPTIONS)

    def is_intact(self) -> bool:
        is_connected = self._grpc.get_state() is grpc.ChannelConnectivity.READY
        return is_connected and socket_identity(self._path) == self._identity

    async def call(self, method: str, request: Message, reply: type[M], write: bool = False) -> M:
        lost = OutcomeUnknown if write else Unavailable
        send = self._grpc.unary_unary(
            f"/dapr.proto.components.v1.{method}", type(request).SerializeToString, bytes
        )
        try:
            return reply.FromString(await send(request, metadata=self._headers))
        except grpc.aio.AioRpcError as error:
            raise failures.meaning(error, method, write) from None
        except asyncio.CancelledError:
            if _is_cancelled():
                raise
            raise lost("the connection to the store was closed") from None  # grpcio's word for that
        finally:
            # grpcio reconnects by itself, and a process that has had no Init may answer anything.
            if socket_identity(self._path) not in (None, self._identity) and not _is_cancelled():
                raise lost("the store restarted during the call")

    async def close(self) -> None:
        await self._grpc.close()


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())


class Connection:
    def __init__(self, settings: PluggableSettings) -> None:
        self.features: frozenset[str] = frozenset()
        self.max_operations: int | None = None
        self._displaced_by: set[Connection] = set()
        """The edits whose `Init` may have given the store other settings than these."""
        self._in_init = asyncio.Lock()
        self._calls = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._settings = settings
        self._channel: _Channel | None = None
        self._needs_init = True
        self._is_closed = False
        self.connect = SharedCall(self._connect)

    async def call(self, method: str, request: Message, reply: type[M], *, write: bool = False) -> M:
        if self._is_closed:
            raise Unavailable("the store was closed")
        if self._displaced_by:
            raise Unavailable("the store is loading an edit")
        if self._needs_init or not (self._channel and self._channel.is_intact()):
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    await self.connect()
            except TimeoutError:
                raise Unavailable("the store has not answered Init") from None
        if self._displaced_by:  # the edit began while this call waited
            raise Unavailable("the store is loading an edit")
        assert self._channel
        self._calls += 1
        self._is_idle.clear()
        try:
            return await self._channel.call(method, request, reply, write)
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_idle.set()

    async def give_way_to(self, edit: "Connection") -> None:
        """The store keeps one set of settings for each Component, so no call may overlap an edit's `Init`."""
        self._displaced_by.add(edit)
        async with self._in_init:
            await self._is_idle.wait()

    def resume_after(self, edit: "Connection") -> None:
        """Even an edit that failed may have left its settings with the store."""
        self._displaced_by.discard(edit)
        self._needs_init = True

    async def close(self) -> None:
        self._is_closed = True
        self.connect.cancel()
        if self._channel:
            await self._channel.close()

    async def _connect(self) -> None:
        name = self._settings.socket_name
        if not (path := find_socket(name)):
            raise Unavailable(
                f"there is no socket {name}.sock in {folder()}: start that store, or correct spec.type"
            )
        self._needs_init = True
        if not (self._channel and self._channel.is_intact()):
            old, self._channel = self._channel, _Channel(path, self._settings.component)
            if old:
                await old.close()
        try:
            async with self._in_init, asyncio.timeout(_INIT_SECONDS):
                if self._displaced_by:
                    raise Unavailable("the store is loading an edit")
                await self._init(self._channel)
        except NotSupported:
            raise Misconfigured(f"{path} does not serve a state store") from None
        except TimeoutError:
            raise Unavailable("the store has not answered Init") from None
        except BadRequest as error:
            raise Misconfigured(str(error)) from None
        self._needs_init = False

    async def _init(self, channel: _Channel) -> None:
        metadata = messages.InitRequest.Metadata(properties=self._settings.properties)
        await channel.call("StateStore/Init", messages.InitRequest(metadata=metadata), messages.Empty)
        reply = await channel.call("StateStore/Features", messages.Empty(), messages.FeaturesResponse)
        features = _USED_FEATURES.intersection(reply.features)
        if "ETAG" not in features:
            raise Misconfigured(
                "the store lacks the feature ETAG, so it could ignore a write's condition and lose updates"
            )
        if missing := self.features - features:
            raise Misconfigured(
                f"the store has restarted without {' and '.join(sorted(missing))}: restart the sidecar too"
            )
        if "TRANSACTIONAL" in features:
            with contextlib.suppress(NotSupported):  # the service is optional
                method = "TransactionalStoreMultiMaxSize/MultiMaxSize"
                limit = await channel.call(method, messages.Empty(), messages.MultiMaxSizeResponse)
                self.max_operations = limit.max_size if limit.max_size > 0 else None
        self.features = self.features or features
