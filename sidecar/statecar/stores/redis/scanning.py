"""Lists the state entries on every primary."""

import asyncio
import contextlib
import hashlib
import re

from statecar.errors import BadRequest, Unavailable
from statecar.stores.base import KeyPage
from statecar.stores.redis.node import Node
from statecar.stores.redis.reading import send_each
from statecar.stores.redis.replies import ForeignKey, checked
from statecar.stores.redis.topology import Topology

# The survey's fingerprint, the node's position in it, and that node's own cursor.
_CURSOR = re.compile(r"([0-9a-f]{12})-([0-9]{1,5})-([0-9]{1,20})")


async def scan(topology: Topology, prefix: str, cursor: str | None, limit: int) -> KeyPage:
    """Starts again after a restart, a failover or a resharding: keys then repeat, but none is missed."""
    parts = _CURSOR.fullmatch(cursor or "")
    if cursor is not None and (not parts or int(parts[3]) >= 2**64):
        raise BadRequest("the token is not one that this store gave")
    nodes, fingerprint = await _survey(topology)
    position, place = (int(parts[2]), parts[3]) if parts and parts[1] == fingerprint else (0, "0")
    if position >= len(nodes):
        raise BadRequest("the token is not one that this store gave")

    node, pattern = nodes[position], re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
    following, found = await node.ask("SCAN", place, "MATCH", pattern, "COUNT", limit, "TYPE", "hash")
    names = []
    for name in found:
        with contextlib.suppress(UnicodeDecodeError):  # no state key
            names.append(name.decode())
    verdicts = await asyncio.gather(*(_is_entry(topology, node, name) for name in names))
    keys = [name for name, is_entry in zip(names, verdicts, strict=True) if is_entry]

    if following == b"0":
        position += 1
    if position < len(nodes):
        return KeyPage(keys, f"{fingerprint}-{position}-{following.decode()}")
    return KeyPage(keys, None if (await _survey(topology))[1] == fingerprint else f"{fingerprint}-0-0")


async def _survey(topology: Topology) -> tuple[list[Node], str]:
    nodes, description = await topology.survey()
    return nodes, hashlib.sha256(description.encode()).hexdigest()[:12]


async def _is_entry(topology: Topology, node: Node, key: str) -> bool:
    async def attempt(node: Node, asking: bool) -> bool:
        version, has_data = await send_each(
            node, [("HGET", key, "version"), ("HEXISTS", key, "data")], asking
        )
        try:
            return bool((checked(version) or b"").isdigit() and checked(has_data))
        except ForeignKey:
            return False

    try:
        return await attempt(node, False)
    except Unavailable as error:
        return await topology.recover(error, node, key, attempt)
