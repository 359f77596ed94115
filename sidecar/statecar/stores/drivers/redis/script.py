"""Runs write.lua, the only way in which this driver writes state."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from hiredis import ReplyError

from statecar.errors import Conflict
from statecar.stores.base import Write
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.pipe import Pipe
from statecar.stores.drivers.redis.reading import ASKING
from statecar.stores.drivers.redis.replies import ForeignKey, is_missing_script, translate

_ONE_WRITE = b"*8\r\n%b$1\r\n1\r\n$%d\r\n%b\r\n%b$%d\r\n%b\r\n"
_THREE_WORDS = b"$%d\r\n%b\r\n" * 3
_VERSION = re.compile(r"[1-9][0-9]{0,15}")
_PLAIN_SAVE = _THREE_WORDS % (4, b"save", 0, b"", 0, b"")


class Script:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
        self.by_hash = b"$7\r\nEVALSHA\r\n$40\r\n%b\r\n" % self.sha
        self.with_source = b"$4\r\nEVAL\r\n$%d\r\n%b\r\n" % (len(source), source)


WRITE = Script(Path(__file__).with_name("write.lua").read_bytes())


class Packer:
    """Makes a script's command from writes. hiredis would copy each value twice more."""

    script = WRITE

    def pack(self, command: bytes, writes: Sequence[Write], replicated: bool) -> bytes:
        if len(writes) == 1:
            (write,) = writes
            key, value = write.key.encode(), write.value or b""
            return _ONE_WRITE % (command, len(key), key, options(write, True, replicated), len(value), value)
        keys, arguments = keys_and_arguments(writes, replicated)
        count = b"%d" % len(writes)
        start = b"*%d\r\n%b$%d\r\n%b\r\n" % (3 + 5 * len(writes), command, len(count), count)
        return b"".join([start, *keys, *arguments])


UNINDEXED = Packer()


async def run(
    to: Node | Pipe, writes: Sequence[Write], asking: bool, packer: Packer, replicated: bool = False
) -> str:
    """Returns the last new ETag. `replicated` says that a WAIT will follow."""
    command = packer.script.by_hash
    while True:
        packed = packer.pack(command, writes, replicated)
        if asking:
            _, reply = await to.send(ASKING + packed, 2, writes=True)
        else:
            reply = await to.send(packed, writes=True)
        if isinstance(reply, bytes):
            return reply.decode()
        if command is packer.script.with_source or not is_missing_script(reply):
            break
        command = packer.script.with_source  # nothing ran
    if isinstance(reply, ReplyError):
        raise translate(reply)
    failure, position = reply
    raise Conflict(writes[position - 1].key) if failure == b"conflict" else ForeignKey()


def keys_and_arguments(writes: Sequence[Write], replicated: bool) -> tuple[list[bytes], list[bytes]]:
    keys: list[bytes] = []
    arguments: list[bytes] = []
    for write in writes:
        key, value = write.key.encode(), write.value or b""
        keys.append(b"$%d\r\n%b\r\n" % (len(key), key))
        arguments += (options(write, len(writes) == 1, replicated), b"$%d\r\n" % len(value), value, b"\r\n")
    return keys, arguments


def options(write: Write, is_alone: bool, replicated: bool) -> bytes:
    if write.value is None:
        action = b"check" if write.check_only else b"erase" if replicated else b"delete"
    elif write.etag is None and not (write.create_only or write.ttl or write.kept_expiry or write.new_etag):
        return _PLAIN_SAVE
    else:
        # The mark is Dapr's own create-only guard, so it keeps holding for pods that still run Dapr.
        action = b"create" if write.create_only and not write.guard_only and is_alone else b"save"
    condition = b"absent" if write.create_only else b"" if write.etag is None else b"=" + write.etag.encode()
    if write.new_etag and not condition and _VERSION.fullmatch(write.new_etag):
        condition = b">" + write.new_etag.encode()
    expiry = b"%d" % write.ttl if write.ttl else b"keep" if write.kept_expiry else b""
    return _THREE_WORDS % (len(action), action, len(condition), condition, len(expiry), expiry)
