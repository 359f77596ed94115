"""What a driver says of its database's settings. It travels as far as `kubectl statecar check`."""

import msgspec


class Risk(msgspec.Struct, frozen=True, order=True):
    """A setting under which the database can lose state."""

    reason: str
    """CamelCase, for programs."""
    message: str
    fix: str
