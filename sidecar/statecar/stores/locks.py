"""How a lock lies in a store. A driver needs this only to give locks a layout of its own."""

import msgspec

OWN_PATH = "||statecar-own-"
"""Follows the app's prefix in the key of each lock, fencing counter and receipt."""
LOCK_NAME = "lock-"
"""Follows that in a lock's key, and the resource id comes next."""


class Holder(msgspec.Struct, frozen=True):
    """A lock's value, as JSON."""

    owner: str
    token: int = 0
    """0 in a layout that has no room for it."""
