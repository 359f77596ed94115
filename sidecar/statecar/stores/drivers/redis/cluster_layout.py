"""Reads what Redis Cluster says about its slots and members."""

import re
from dataclasses import dataclass
from typing import Any

from redis.cluster import parse_cluster_slots

from statecar.stores.drivers.redis.settings import Address


def address_of(written: str, told_by: Address) -> Address:
    """From `host:port`."""
    host, _, port = written.rpartition(":")
    return _reachable((host.strip("[]"), int(port)), told_by)


def _reachable(announced: Address, told_by: Address) -> Address:
    """A node that does not know the host means the one that it was reached at."""
    return (told_by[0], announced[1]) if announced[0] in ("", "?") else announced


@dataclass(frozen=True)
class SlotRange:
    first: int
    last: int
    members: list[Address]
    """The primary comes first."""


def slot_ranges(reply: Any, told_by: Address) -> list[SlotRange]:
    """From CLUSTER SLOTS."""
    return [
        SlotRange(first, last, [_reachable(node, told_by) for node in (nodes["primary"], *nodes["replicas"])])
        for (first, last), nodes in parse_cluster_slots(reply).items()
    ]


@dataclass(frozen=True)
class Shard:
    """A primary's own account of itself."""

    id: str
    replicas: list[str]
    """Ids, those of failed replicas included."""
    slots: int
    """Those that it owns, as a set of bits."""
    exports: dict[str, int]
    """The slots on their way to another node, by that node's id."""
    imports: dict[str, int]
    """The slots on their way here, by their owner's id."""
    exports_to: list[Address]


def own_shard(reply: bytes, told_by: Address) -> Shard:
    """From CLUSTER NODES, whose lines are: id, address, flags, primary's id, four more fields, slots.

    redis-py's parser keeps one node for each address, which would drop failed replicas from the quorum.
    """
    lines = [line.split() for line in reply.decode().splitlines()]
    own = next(line for line in lines if "myself" in line[2])
    slots = 0
    moves: dict[str, dict[str, int]] = {">": {}, "<": {}}
    for word in own[8:]:
        if mark := re.fullmatch(r"\[(\d+)-([<>])-(\w+)\]", word):
            slot, arrow, peer = mark.groups()
            moves[arrow][peer] = moves[arrow].get(peer, 0) | 1 << int(slot)
        else:
            first, _, last = word.partition("-")
            slots |= (2 << int(last or first)) - (1 << int(first))
    return Shard(
        id=own[0],
        replicas=[line[0] for line in lines if line[3] == own[0]],
        slots=slots,
        exports=moves[">"],
        imports=moves["<"],
        exports_to=[
            address_of(line[1].partition("@")[0], told_by) for line in lines if line[0] in moves[">"]
        ],
    )
