"""Reports changed keys, with client tracking: it needs no CONFIG SET, and ends with its connection."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import hiredis

from statecar.errors import NotSupported, Unavailable
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.pipe import Pipe, pack_command
from statecar.stores.drivers.redis.replies import NotPrimary, checked, translate
from statecar.stores.drivers.redis.topology import Topology

Notify = Callable[[str | None], None]

_HEARTBEAT = 0.5
_HELLO = pack_command(("HELLO", 3))


class _TrackingPipe(Pipe):
    def __init__(self, notify: Notify, label: str, timeout: float) -> None:
        super().__init__(label, timeout)
        self._notify = notify
        self._read = self._next_reply
        self._next_reply = self._next_reply_after_pushes

    def _next_reply_after_pushes(self) -> Any:
        while isinstance(reply := self._read(), hiredis.PushNotification):
            if reply[0] != b"invalidate":
                continue
            if reply[1] is None:  # a flush
                self._notify(None)
            for key in reply[1] or ():
                try:
                    name = key.decode()
                except UnicodeDecodeError:  # no state key
                    continue
                self._notify(name)
        return reply


async def report_changes(topology: Topology, dialer: Dialer, prefix: str, notify: Notify) -> None:
    pipes: dict[Node, Pipe] = {}
    try:
        while True:
            primaries = set(await topology.primaries())
            if any(node.is_closed for node in primaries):
                raise Unavailable("the store was closed")
            if primaries != pipes.keys():
                for node in pipes.keys() - primaries:
                    pipes.pop(node).close()
                for node in primaries - pipes.keys():
                    pipes[node] = await connect(dialer, node, prefix, notify)
                notify(None)
            for node, pipe in pipes.items():
                await check_primary(pipe, node)
            await asyncio.sleep(_HEARTBEAT)
    finally:
        for pipe in pipes.values():
            pipe.close()


async def connect(dialer: Dialer, node: Node, prefix: str, notify: Notify) -> Pipe:
    """A connection that speaks RESP3, and on which Redis reports each key that changes."""
    pipe = await dialer.connect(node.address, make=partial(_TrackingPipe, notify))
    try:
        await _track(pipe, prefix)
    except BaseException:
        pipe.close()
        raise
    return pipe


async def check_primary(pipe: Pipe, node: Node) -> None:
    if checked(await pipe.send(_HELLO)).get(b"role") == b"replica":
        pipe.close()
        node.redial()
        raise NotPrimary(node.label)


async def _track(pipe: Pipe, prefix: str) -> None:
    tracking = pack_command(("CLIENT", "TRACKING", "ON", "BCAST", *(("PREFIX", prefix) if prefix else ())))
    for reply in await pipe.send(_HELLO + tracking, 2):
        if isinstance(reply, hiredis.ReplyError):
            error = translate(reply)
            raise error if isinstance(error, Unavailable) else NotSupported(f"no client tracking: {error}")
