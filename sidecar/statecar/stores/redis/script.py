"""Runs write.lua, the only way in which this driver writes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from hiredis import ReplyError

from statecar.errors import Conflict, OutcomeUnknown
from statecar.stores.base import Write
from statecar.stores.redis.node import Node
from statecar.stores.redis.pipe import Pipe, ReplyLost, pack_command
from statecar.stores.redis.reading import ASKING
from statecar.stores.redis.replies import ForeignKey, error_code, translate

_SOURCE = Path(__file__).with_name("write.lua").read_bytes()
_SHA = hashlib.sha1(_SOURCE, usedforsecurity=False).hexdigest()


async def run(to: Node | Pipe, writes: Sequence[Write], asking: bool, replicated: bool = False) -> str:
    """Returns the last new ETag. `replicated` says that a WAIT will follow."""
    arguments = _arguments(writes, replicated)
    try:
        for command in (("EVALSHA", _SHA), ("EVAL", _SOURCE)):
            packed = pack_command((*command, *arguments))
            reply = (await to.send(ASKING + packed, 2))[1] if asking else await to.send(packed)
            if isinstance(reply, bytes):
                return reply.decode()
            if not (isinstance(reply, ReplyError) and error_code(reply) == "NOSCRIPT"):  # nothing ran
                break
    except ReplyLost as error:
        raise OutcomeUnknown(f"{error} after the write was sent") from None
    if isinstance(reply, ReplyError):
        raise translate(reply)
    failure, position = reply
    raise Conflict(writes[position - 1].key) if failure == b"conflict" else ForeignKey()


def _arguments(writes: Sequence[Write], replicated: bool) -> list[str | bytes | int]:
    arguments: list[str | bytes | int] = [len(writes)]
    for write in writes:
        arguments.append(write.key)
    for write in writes:
        if write.value is None:
            action = "erase" if replicated else "delete"
        else:
            # The mark is Dapr's own create-only guard, so it keeps holding for pods that still run Dapr.
            action = "create" if write.create_only and not write.guard_only and len(writes) == 1 else "save"
        arguments += (
            action,
            "absent" if write.create_only else "" if write.etag is None else "=" + write.etag,
            write.ttl or ("keep" if write.kept_expiry else ""),
            write.value or b"",
        )
    return arguments
