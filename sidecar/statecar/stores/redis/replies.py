"""What Redis's error replies mean."""

from statecar.errors import (
    BadRequest,
    CredentialsRefused,
    Misconfigured,
    StateError,
    StoreFailure,
    Unavailable,
)

# Redis gives these before it runs a command, or before a script's first write.
_TRANSIENT = ("LOADING", "BUSY", "MASTERDOWN", "READONLY", "NOREPLICAS", "MISCONF", "TRYAGAIN", "CLUSTERDOWN")


class ForeignKey(BadRequest):
    reason = "FOREIGN_KEY"

    def __init__(self) -> None:
        super().__init__(
            "the key holds Redis data that is not a state entry, such as another type or a RedisJSON "
            "document, and was left as it is"
        )


def translate(reply: Exception) -> StateError:
    message = str(reply)
    code = message.partition(" ")[0]
    if code == "WRONGTYPE":
        return ForeignKey()
    if code in ("NOAUTH", "WRONGPASS"):
        return CredentialsRefused("Redis wants a password: set redisPassword")
    if code == "NOPERM":
        return Misconfigured(f"the Redis user lacks a permission: {message}", "PermissionDenied")
    return (Unavailable if code in _TRANSIENT else StoreFailure)(f"Redis answered: {message}")
