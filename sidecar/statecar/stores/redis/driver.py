"""Redis, in Dapr's layout: one hash for each key, with the fields `data` and `version`."""

import re
import time
from collections.abc import Sequence
from typing import Any, Self

from hiredis import ReplyError

from statecar.errors import BadRequest, Conflict, OutcomeUnknown, StateError, Unavailable
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.redis import script
from statecar.stores.redis.node import Node
from statecar.stores.redis.pipe import Pipe, ReplyLost, pack_command
from statecar.stores.redis.quorum import Quorum
from statecar.stores.redis.replies import ForeignKey, translate
from statecar.stores.redis.settings import RedisSettings


class RedisDriver(Driver[RedisSettings]):
    call_timeout = None

    def __init__(self, settings: RedisSettings) -> None:
        super().__init__(settings)
        self._node = Node(settings.addresses[0], settings)
        self._quorum = Quorum(self._node, settings.strong_replicas)

    def inherit(self, previous: Self) -> None:
        self._quorum.most_replicas_seen = previous._quorum.most_replicas_seen

    async def open(self) -> None:
        await self.ping()

    async def close(self) -> None:
        self._node.close()

    async def ping(self) -> None:
        await self._ask("PING")
        try:
            await self._quorum.refresh()
        except ReplyLost as error:
            raise Unavailable(str(error)) from None

    async def get(self, key: str, read: Read) -> Record | None:
        fields, remaining = await self._read(_get_commands(key), 2)
        if isinstance(fields, ReplyError):
            return await self._get_other_type(key, fields, remaining)
        return _record(fields, remaining)

    async def get_many(self, keys: Sequence[str], read: Read) -> list[Record | StateError | None]:
        replies = await self._read(b"".join(map(_get_commands, keys)), 2 * len(keys))
        results: list[Record | StateError | None] = []
        for key, fields, remaining in zip(keys, replies[::2], replies[1::2], strict=True):
            try:
                if isinstance(fields, ReplyError):
                    results.append(await self._get_other_type(key, fields, remaining))
                else:
                    results.append(_record(fields, remaining))
            except ForeignKey as error:
                results.append(error)
        return results

    async def save(self, write: Write, value: bytes) -> str:
        return await self._write((write,), write.strong)

    async def delete(self, write: Write) -> None:
        await self._write((write,), write.strong)

    async def transact(self, writes: Sequence[Write]) -> None:
        await self._write(writes, any(write.strong for write in writes))

    async def scan(self, prefix: str, cursor: str | None, limit: int) -> KeyPage:
        if cursor is not None and not re.fullmatch(r"[0-9]{1,19}", cursor):
            raise BadRequest("the token is not one that this store gave")
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        following, keys = await self._ask(
            "SCAN", cursor or 0, "MATCH", pattern, "COUNT", limit, "TYPE", "hash"
        )
        return KeyPage([key.decode(errors="replace") for key in keys], following.decode().lstrip("0") or None)

    async def _ask(self, *command: str | int) -> Any:
        reply = await self._read(pack_command(command), 1)
        if isinstance(reply, ReplyError):
            raise translate(reply)
        return reply

    async def _read(self, packed: bytes, replies: int) -> Any:
        try:
            return await (await self._node.shared_pipe()).send(packed, replies)
        except ReplyLost as error:
            raise Unavailable(str(error)) from None

    async def _get_other_type(self, key: str, refusal: ReplyError, remaining: Any) -> Record | None:
        """As in Dapr, a plain string reads as a value with no ETag."""
        if not isinstance(error := translate(refusal), ForeignKey):
            raise error
        value = await self._ask("GET", key)
        return None if value is None else Record(value, None, _expiry(remaining))

    async def _write(self, writes: Sequence[Write], strong: bool) -> str:
        try:
            replicas = await self._quorum.replicas_needed() if strong else 0
        except ReplyLost as error:
            raise Unavailable(str(error)) from None
        try:
            if not replicas:
                return self._version(
                    await script.run(await self._node.shared_pipe(), script.arguments(writes)), writes
                )
            async with self._node.private_pipe() as pipe:
                version = self._version(await script.run(pipe, script.arguments(writes)), writes)
                await self._wait_for_replicas(pipe, replicas)
                return version
        except ReplyLost as error:
            raise OutcomeUnknown(f"{error} after the write was sent") from None

    async def _wait_for_replicas(self, pipe: Pipe, needed: int) -> None:
        try:
            confirmed = await pipe.send(
                pack_command(("WAIT", needed, max(1, int(self._node.strong_timeout * 1000))))
            )
        except Unavailable as error:
            raise OutcomeUnknown(
                f"the primary has the write, but {error} before replicas confirmed"
            ) from None
        if isinstance(confirmed, ReplyError):
            raise OutcomeUnknown(f"the primary has the write, but WAIT failed: {confirmed}")
        if confirmed < needed:
            raise OutcomeUnknown(
                f"the primary has the write, but {confirmed} of {needed} replicas confirmed it"
            )

    def _version(self, reply: Any, writes: Sequence[Write]) -> str:
        if isinstance(reply, bytes):
            return reply.decode()
        if isinstance(reply, ReplyError):
            if str(reply).startswith("READONLY"):  # the name may lead to the new primary by now
                self._node.disconnect()
            raise translate(reply)
        failure, position = reply
        raise Conflict(writes[position - 1].key) if failure == b"conflict" else ForeignKey()


def _get_commands(key: str) -> bytes:
    return pack_command(("HGETALL", key)) + pack_command(("PTTL", key))


def _record(fields: list[bytes], remaining: Any) -> Record | None:
    if not fields:
        return None
    entry = dict(zip(fields[::2], fields[1::2], strict=True))
    if b"data" not in entry or b"version" not in entry:
        raise ForeignKey
    return Record(entry[b"data"], entry[b"version"].decode(errors="replace"), _expiry(remaining))


def _expiry(remaining: Any) -> float | None:
    if isinstance(remaining, ReplyError):
        raise translate(remaining)
    # -2: the key went between the two commands.
    return None if remaining == -1 else time.time() + max(remaining, 0) / 1000
