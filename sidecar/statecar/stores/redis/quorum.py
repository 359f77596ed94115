"""How many replicas a strong write waits for, and the wait."""

from collections.abc import Iterable

from hiredis import ReplyError

from statecar.errors import NotSupported, OutcomeUnknown, Unavailable
from statecar.stores.redis.node import Node
from statecar.stores.redis.pipe import Pipe, pack_command
from statecar.stores.redis.replies import translate


class Quorum:
    def __init__(self, configured: int | None) -> None:
        self.configured = configured
        self.most_replicas_seen: dict[str, int] = {}
        """By Cluster node id; otherwise there is one entry, with no name."""

    def observe(self, replicas: int, primary: str = "", heirs: Iterable[str] = ()) -> None:
        """`heirs` are the nodes that may take the primary's place, and then need the same quorum."""
        most = max(replicas, self.most_replicas_seen.get(primary, 0))
        for member in (primary, *heirs):
            self.most_replicas_seen[member] = max(most, self.most_replicas_seen.get(member, 0))

    def needed(self, replication: dict[str, str], primary: str = "") -> int:
        """Refuses, before anything is written, if too few are connected."""
        if self.configured is not None:
            needed = self.configured
        elif replication or primary in self.most_replicas_seen:
            needed = (self.most_replicas_seen.get(primary, 0) + 1) // 2  # with the primary, a majority
        else:
            raise NotSupported("strong writes need the count of replicas: allow INFO, or set strongReplicas")
        online = sum("state=online" in replica for replica in replicas_in(replication))
        if replication and online < needed:
            raise Unavailable(
                f"a strong write needs {needed} Redis replicas, and {online} are connected; "
                "if some have left for good, set strongReplicas"
            )
        return needed


def replicas_in(replication: dict[str, str]) -> list[str]:
    """From INFO. A backup tool shows there too, with port 0, and is no member."""
    return [
        line
        for name, line in replication.items()
        if name.removeprefix("slave").isdigit() and ",port=0," not in line
    ]


async def wait_for_replicas(node: Node, pipe: Pipe, needed: int) -> None:
    try:
        confirmed = await pipe.send(pack_command(("WAIT", needed, round(node.strong_timeout * 1000))))
    except Unavailable as error:
        raise OutcomeUnknown(f"the primary had the write, but {error} before replicas confirmed") from None
    if isinstance(confirmed, ReplyError):
        raise OutcomeUnknown(f"the primary had the write, but WAIT failed: {translate(confirmed)}")
    if confirmed < needed:
        raise OutcomeUnknown(f"the primary has the write, but {confirmed} of {needed} replicas confirmed it")
