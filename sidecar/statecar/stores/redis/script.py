"""Runs write.lua."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiredis import ReplyError

from statecar.stores.base import Write
from statecar.stores.redis.pipe import Pipe, pack_command

_SOURCE = Path(__file__).with_name("write.lua").read_bytes()
_SHA = hashlib.sha1(_SOURCE, usedforsecurity=False).hexdigest()


def arguments(writes: Sequence[Write]) -> list[str | bytes | int]:
    packed: list[str | bytes | int] = [len(writes), *(write.key for write in writes)]
    for write in writes:
        packed += (
            # Dapr's own create-only guard is this mark, so it keeps holding for pods that still run Dapr.
            "delete"
            if write.value is None
            else "create"
            if write.create_only and len(writes) == 1
            else "save",
            "absent" if write.create_only else "" if write.etag is None else "=" + write.etag,
            write.ttl or ("keep" if write.kept_expiry else ""),
            write.value or b"",
        )
    return packed


async def run(pipe: Pipe, packed: Sequence[str | bytes | int]) -> Any:
    reply = await pipe.send(pack_command(("EVALSHA", _SHA, *packed)))
    if isinstance(reply, ReplyError) and str(reply).startswith("NOSCRIPT"):  # proof that nothing ran
        reply = await pipe.send(pack_command(("EVAL", _SOURCE, *packed)))
    return reply
