"""The stream between a sidecar and the operator: length-prefixed JSON messages over TLS."""

import asyncio
import contextlib
import hashlib
import random
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

import msgspec

from statecar.components.definitions.model import Assignment, NamedConfiguration, StoreReport

ADDRESS_VARIABLE = "STATECAR_OPERATOR"
CA_VARIABLE = "STATECAR_OPERATOR_CA"
TOKEN_VARIABLE = "STATECAR_TOKEN_FILE"
CACHE_VARIABLE = "STATECAR_CACHE_DIR"

HEARTBEAT_SECONDS = 15.0
CONNECT_SECONDS = 5.0
MAX_MESSAGE_BYTES = 64 << 20

Incoming = TypeVar("Incoming")


class Hello(msgspec.Struct, tag=True):
    token: str
    holding: str = ""
    """The `fingerprint` of what the sidecar already has, if anything."""
    enforces_configuration: bool = False
    follows_record: bool = False
    """Whether it takes part in the moves and keeps the indexes that a keyspace record names."""
    version: str = ""
    """Empty from a sidecar of before this field."""

    def __repr__(self) -> str:
        return "Hello()"


class Update(msgspec.Struct, tag=True, omit_defaults=True):
    """What changed since the last update on this connection; the first one holds everything."""

    changed: list[Assignment] = []
    removed: list[str] = []
    resiliencies: list[dict[str, Any]] | None = None
    trust: str | None = None
    """The CA certificates to accept from now on."""
    configuration: NamedConfiguration | None = None


class Refusal(msgspec.Struct, tag=True):
    message: str


class Reports(msgspec.Struct, tag=True):
    changed: list[StoreReport]
    removed: list[str] = []
    lost: list[str] = []
    """Stores that were taken from this pod before this connection began."""


class StreamError(Exception):
    pass


# TimeoutError and ssl.SSLError are kinds of OSError.
FAILURES = (OSError, EOFError, StreamError)


def make_revision(created: int, generation: int, secret_clock: int) -> int:
    """Every replica computes the same number. A Component that is made anew restarts its generations."""
    return (created << 32 | generation) << 80 | secret_clock


def edit_of(revision: int) -> int:
    """Orders the edits of a Component, across its deletions, whatever became of its Secrets."""
    return revision >> 80


def first_of_edit(revision: int) -> int:
    return edit_of(revision) << 80


def life_of(revision: int) -> int:
    return revision >> 112


def fingerprint(
    stores: Iterable[Assignment], resiliencies: list[dict[str, Any]], configuration: NamedConfiguration | None
) -> str:
    revisions = sorted((store.wanted.name, store.wanted.revision) for store in stores)
    # With no Configuration it is what sidecars and replicas that know of none compute.
    parts = (revisions, resiliencies, configuration) if configuration else (revisions, resiliencies)
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


class Channel:
    """An empty message is a heartbeat. A peer that sends nothing for three beats is taken for dead."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def send(self, message: msgspec.Struct | None) -> None:
        if self._writer.is_closing():
            raise StreamError("the connection is closed")
        body = b"" if message is None else msgspec.json.encode(message)
        self._writer.write(len(body).to_bytes(4) + body)
        async with asyncio.timeout(3 * HEARTBEAT_SECONDS):
            await self._writer.drain()

    async def receive(
        self, decoder: msgspec.json.Decoder[Incoming], limit: int = MAX_MESSAGE_BYTES
    ) -> Incoming:
        while True:
            async with asyncio.timeout(3 * HEARTBEAT_SECONDS):
                size = int.from_bytes(await self._reader.readexactly(4))
                if size > limit:
                    raise StreamError(f"a message of {size} bytes is over the limit of {limit}")
                body = await self._reader.readexactly(size)
            if body:
                try:
                    return decoder.decode(body)
                except (msgspec.DecodeError, RecursionError, UnicodeError):
                    raise StreamError("the other end sent a message that this version cannot read") from None

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS * random.uniform(0.8, 1))
            await self.send(None)

    def abort(self) -> None:
        self._writer.transport.abort()


@contextlib.asynccontextmanager
async def connect(host: str, port: int, trust: str, server_name: str) -> AsyncIterator[Channel]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # cert-manager may name an intermediate as the CA
    context.load_verify_locations(cadata=trust)
    async with asyncio.timeout(CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(host, port, ssl=context, server_hostname=server_name)
    channel = Channel(reader, writer)
    try:
        yield channel
    finally:
        channel.abort()


async def together(*loops: Awaitable[object]) -> None:
    """Run coroutines until the first one ends, and raise what it raised."""
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def describe(failure: BaseException) -> str:
    if isinstance(failure, EOFError):
        return "the connection was closed"
    return str(failure) or type(failure).__name__
