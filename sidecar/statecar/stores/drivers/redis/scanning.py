"""Lists the state entries on one server."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from statecar.errors import BadRequest, Unavailable
from statecar.stores.base import KeyPage
from statecar.stores.drivers.redis.node import Node
from statecar.stores.drivers.redis.reading import send_each
from statecar.stores.drivers.redis.replies import checked, is_wrong_type, json_reply
from statecar.stores.drivers.redis.topology import Topology

INDEX_MARK = "||statecar-index-"
"""Follows the prefix in the names of the keys that hold an index."""
_INDEX_KEY = re.compile(rf"(^|\|\|){re.escape(INDEX_MARK)}[0-9a-f]{{16}}-[a-z]+\Z")

# The server process's fingerprint, and its own cursor.
_CURSOR = re.compile(r"([0-9a-f]{12})-0-([0-9]{1,20})")
# Redis serves nobody else during a step.
_LONGEST_STEP = 2000
_MOST_EXAMINED = 100_000
# Several times quicker than packing each command.
_PROBES = (
    b"*3\r\n$4\r\nHGET\r\n$%d\r\n%b\r\n$7\r\nversion\r\n*3\r\n$7\r\nHEXISTS\r\n$%d\r\n%b\r\n$4\r\ndata\r\n"
)


class ForeignToken(BadRequest):
    def __init__(self) -> None:
        super().__init__("the token is not one that this store gave")


async def scan(topology: Topology, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
    """Starts again after a restart or a failover: keys then repeat, but none is missed."""
    parts = _CURSOR.fullmatch(cursor or "")
    if cursor is not None and (not parts or int(parts[2]) >= 2**64):
        raise ForeignToken
    node = await topology.node_for("", strong)
    process = fingerprint(await topology.run_id(node))
    place = int(parts[2]) if parts and parts[1] == process else 0

    place, names = await names_from(partial(ask_unsized, node), prefix, place, limit)
    keys = await entries_among(topology, node, names)
    if strong:
        await topology.confirm(node)
    if not place and fingerprint(await topology.run_id(await topology.node_for("", strong))) == process:
        return KeyPage(keys, None)
    return KeyPage(keys, f"{process}-0-{place}")


def holds_an_index(name: str) -> bool:
    return INDEX_MARK in name and _INDEX_KEY.search(name) is not None


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


async def ask_unsized(node: Node, *command: str | int) -> Any:
    return await node.read_unsized(partial(node.ask, *command))


async def names_from(
    ask: Callable[..., Awaitable[Any]], prefix: str, place: int, limit: int
) -> tuple[int, list[str]]:
    """SCAN filters after it has counted, so a rare prefix takes more and longer steps to fill a page."""
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
    names: list[str] = []
    examined, step = 0, min(limit, _LONGEST_STEP)
    while True:
        following, found = await ask("SCAN", place, "MATCH", pattern, "COUNT", step)
        for name in found:
            try:  # noqa: SIM105 (`suppress` would cost more than the rest of the loop)
                names.append(name.decode())
            except UnicodeDecodeError:  # no state key
                pass
        place, examined = int(following), examined + step
        if not place or len(names) >= limit or examined >= _MOST_EXAMINED:
            return place, names
        step = min((limit - len(names)) * examined // (len(names) + 1) + 1, _LONGEST_STEP)


async def entries_among(topology: Topology, node: Node, names: Sequence[str]) -> list[str]:
    """In the same order, without other programs' keys."""
    verdicts = await _are_entries(node, names, False)

    async def follow(at: int, error: Unavailable) -> None:
        async def attempt(node: Node, asking: bool) -> bool:
            (verdict,) = await _are_entries(node, [names[at]], asking)
            if isinstance(verdict, Unavailable):
                raise verdict
            return verdict

        verdicts[at] = await topology.recover(error, node, names[at], attempt)

    if moved := [follow(at, error) for at, error in enumerate(verdicts) if isinstance(error, Unavailable)]:
        await asyncio.gather(*moved)
    return [name for name, verdict in zip(names, verdicts, strict=True) if verdict]


async def _are_entries(node: Node, names: Sequence[str], asking: bool) -> list[bool | Unavailable]:
    if not names:
        return []
    if asking:
        probes = [probe for name in names for probe in (("HGET", name, "version"), ("HEXISTS", name, "data"))]
        replies = await send_each(node, probes, asking)
    else:
        packed = [_PROBES % (len(name), name, len(name), name) for name in map(str.encode, names)]
        replies = await node.send(b"".join(packed), 2 * len(names))
    verdicts: list[bool | Unavailable] = []
    others: list[int] = []
    for name, version, has_data in zip(names, replies[::2], replies[1::2], strict=True):
        if has_data == 1 and type(version) is bytes:
            verdicts.append(version.isdigit())
        elif is_wrong_type(version) or is_wrong_type(has_data):
            if not holds_an_index(name):
                others.append(len(verdicts))
            verdicts.append(False)
        else:
            verdicts.append(_is_entry(checked, version, has_data))
    if others:
        probes = [
            probe
            for name in map(names.__getitem__, others)
            for probe in (("JSON.GET", name, ".version"), ("JSON.TYPE", name, ".data"))
        ]
        # A save turns a document into a hash, so those that are hashes by now are entries too.
        replies = await send_each(node, [*probes, *(("HEXISTS", names[at], "data") for at in others)], asking)
        for count, at in enumerate(others):
            is_hash = replies[len(probes) + count] == 1
            verdicts[at] = is_hash or _is_entry(json_reply, *replies[2 * count : 2 * count + 2])
    return verdicts


def _is_entry(read: Callable[[Any], Any], version: Any, has_data: Any) -> bool | Unavailable:
    try:
        return bool((read(version) or b"").isdigit() and read(has_data))
    except Unavailable as error:
        return error
