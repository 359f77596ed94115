"""Reads entries from one node. Dapr's layout is one hash for each key, with `data` and `version`.

Where the server has RedisJSON, Dapr may have written a document with those two members instead.
"""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from hiredis import ReplyError

from statecar.errors import StateError, Unavailable
from statecar.stores.base import Record
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.pipe import pack_command
from statecar.stores.drivers.redis.read_queue import UNMEASURED_VALUES, Found, get_commands, paired
from statecar.stores.drivers.redis.replies import ForeignKey, checked, is_wrong_type, json_reply, translate

Results = list[Record | StateError | None]

ASKING = pack_command(("ASKING",))


class _Document(msgspec.Struct):
    data: msgspec.Raw
    version: Annotated[int, msgspec.Meta(ge=0)]


async def send_each(node: Node, commands: Sequence[tuple[str, ...]], asking: bool) -> list[Any]:
    """The replies to two or more commands."""
    if asking:
        packed = b"".join(ASKING + pack_command(command) for command in commands)
        replies: list[Any] = await node.send(packed, 2 * len(commands))
        return [checked(permit) and reply for permit, reply in zip(replies[::2], replies[1::2], strict=True)]
    return list(await node.send(b"".join(map(pack_command, commands)), len(commands)))


def record(fields: Any, remaining: Any) -> Record | None:
    """From the replies to `get_commands`. `ForeignKey` may also mean that the key was made between them."""
    if isinstance(fields, ReplyError):
        raise translate(fields)
    data, version = fields
    if data is None or version is None or not version.isdigit():
        if checked(remaining) == -2:
            return None
        raise ForeignKey
    return Record(data, version.decode(), None if remaining == -1 else _expiry(remaining))


async def get_any_type(node: Node, key: str, asking: bool) -> Record | None:
    """For a key that has moved or is no hash. As in Dapr, a plain string is a value with no ETag."""
    return await node.read_unsized(lambda: _get_any_type(node, key, asking))


async def _get_any_type(node: Node, key: str, asking: bool) -> Record | None:
    fields, remaining = await send_each(node, [("HGETALL", key), ("PTTL", key)], asking)
    if not is_wrong_type(fields):
        if not checked(fields):
            return None
        entry = dict(zip(fields[::2], fields[1::2], strict=True))
        return record((entry.get(b"data"), entry.get(b"version")), remaining)
    value, remaining = await send_each(node, [("GET", key), ("PTTL", key)], asking)
    if is_wrong_type(value):
        return await _get_document(node, key, asking)
    if checked(value) is None:
        return None
    return Record(value, None, None if remaining == -1 else _expiry(remaining))


async def _get_document(node: Node, key: str, asking: bool) -> Record | None:
    # Without NOESCAPE, version 1 of the module escapes each byte of UTF-8 as if it were a character.
    commands = [("JSON.GET", key, "NOESCAPE", "."), ("PTTL", key), ("HGET", key, "version")]
    text, remaining, hash_version = await send_each(node, commands, asking)
    if not is_wrong_type(hash_version):  # it has just been saved or deleted
        checked(hash_version)
        return await _get_any_type(node, key, asking)
    try:
        found = msgspec.json.decode(json_reply(text) or b"", type=_Document)
    except (ValueError, RecursionError):
        raise ForeignKey from None
    return Record(bytes(found.data), str(found.version), None if remaining == -1 else _expiry(remaining))


async def get_many(node: Node, keys: Sequence[str], max_bytes: int | None) -> Results:
    """Results for the first keys, up to the round that reaches `max_bytes`.

    An error in the list means that this key needs `get_any_type`.
    """
    found: Found = {}
    if pipe := node.pipe_with_room(UNMEASURED_VALUES - len(keys) + 1):
        found = paired(keys, await pipe.send(b"".join(map(get_commands, keys)), 2 * len(keys), len(keys)))
    results: Results = []
    size = counted = 0
    for key in keys:
        if key not in found:
            if max_bytes is not None and results:
                size, counted = size + value_bytes(results[counted:]), len(results)
                if size >= max_bytes:
                    break
            found = await node.queue.read(keys[len(results) :])
        try:
            results.append(record(*found[key]))
        except (ForeignKey, Unavailable) as error:
            results.append(error)
    return results


def value_bytes(results: Results) -> int:
    return sum(len(result.value) for result in results if isinstance(result, Record))


def _expiry(remaining: Any) -> float:
    milliseconds: int = checked(remaining)  # -2 if the key went between the two commands
    return time.time() + max(milliseconds, 0) / 1000
