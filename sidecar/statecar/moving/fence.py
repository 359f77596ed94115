"""The key in a move's target that refuses the writes of a former mover."""

import msgspec

from statecar.state.placeholders import Doubts
from statecar.state.shared_key import SharedKey
from statecar.state.store import Store


class Fence(msgspec.Struct, frozen=True):
    """It is never deleted: a late write that found it absent would find it so again."""

    move: str = ""
    mover: str = ""
    writes: int = 0
    keeps_etags: bool = False
    seal: dict[str, str] = {}
    """See `leftovers`. By the claims of `Arrival`."""
    doubts: Doubts = ()
    """Covers every key where a placeholder is, or may yet land. Later movers and moves inherit it."""


def fence_key(target: Store) -> SharedKey[Fence]:
    return target.shared_key(target.plan.prefix, "move-fence", Fence())
