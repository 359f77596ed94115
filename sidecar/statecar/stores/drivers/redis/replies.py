"""What Redis's error replies mean."""

import re
from typing import Any

from hiredis import ReplyError

from statecar.errors import (
    BadRequest,
    CredentialsRefused,
    Misconfigured,
    StateError,
    StoreFailure,
    Unavailable,
)

# Redis gives these before it runs a command, or before a script's first write.
_TRANSIENT = ("LOADING", "BUSY", "MASTERDOWN", "NOREPLICAS", "MISCONF", "CLUSTERDOWN")
# Redis 6 wraps the error of a command in a script, and some errors have no code of their own.
_WRAPPED_CODE = re.compile(r"@user_script: ?\d+: -([A-Z]+) ")
_CODE_FOR_PHRASE = {
    "The user executing the script": "NOPERM",
    "ACL failure in script": "NOPERM",
    "non local key": "TRYAGAIN",
    "cluster is down": "CLUSTERDOWN",
    "WAIT cannot be used with": "READONLY",
    "max number of clients": "BUSY",
}


class ForeignKey(BadRequest):
    reason = "FOREIGN_KEY"

    def __init__(self) -> None:
        super().__init__(
            "the key holds Redis data that is not a state entry, and was left as it is; if it is a "
            "RedisJSON document that Dapr wrote, let the Redis user run JSON.GET and JSON.TYPE"
        )


class CrossSlot(BadRequest):
    reason = "CROSS_SLOT"

    def __init__(self, keys: str = "the keys") -> None:
        super().__init__(
            f"{keys} are in different Redis Cluster slots, and a transaction must stay in one. Give all its "
            "keys the same hash tag, which is the first text in braces, as in {order1}items and "
            "{order1}total. For actor state, put the tag in the actor id, as in {42}, or in each key"
        )


class NotPrimary(Unavailable):
    def __init__(self, label: str = "Redis") -> None:
        super().__init__(f"{label} is a replica, not the primary")


class OutOfMemory(StoreFailure):
    may_be_logged = True

    def __init__(self) -> None:
        super().__init__("Redis is out of memory, and nothing was written: raise its maxmemory")


class Redirect(Unavailable):
    """A Cluster node did not run the command: MOVED or ASK, with the node to ask instead, or TRYAGAIN."""

    def __init__(self, code: str, target: str) -> None:
        super().__init__("the key's Redis Cluster slot is being moved")
        self.code = code
        self.target = target


def error_code(reply: Exception) -> str:
    message = str(reply)
    code = message.partition(" ")[0]
    if code != "ERR" and not code.startswith("@"):
        return code
    if message.startswith("ERR unknown command"):
        return "UNKNOWN"
    if wrapped := _WRAPPED_CODE.search(message):
        return wrapped[1]
    return next((code for phrase, code in _CODE_FOR_PHRASE.items() if phrase in message), "ERR")


def is_forbidden(reply: Any) -> bool:
    """Whether an ACL, or a hosted service, has taken the command away."""
    return isinstance(reply, ReplyError) and error_code(reply) in ("NOPERM", "UNKNOWN")


def is_missing_script(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and error_code(reply) == "NOSCRIPT"


def is_wrong_type(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and error_code(reply) == "WRONGTYPE"


def json_reply(reply: Any) -> bytes | None:
    """None if the server lacks RedisJSON, or the key is no document, or lacks the path."""
    if isinstance(reply, ReplyError) and isinstance(error := translate(reply), Unavailable):
        raise error
    return reply if isinstance(reply, bytes) else None


def translate(reply: Exception) -> StateError:
    code = error_code(reply)
    # Redis repeats an unknown command's arguments, which may be a password or a value.
    message = str(reply).partition(", with args beginning")[0]
    match code:
        case "WRONGTYPE":
            return ForeignKey()
        case "CROSSSLOT":
            return CrossSlot()
        case "READONLY":
            return NotPrimary()
        case "MOVED" | "ASK" | "TRYAGAIN":
            return Redirect(code, message.rpartition(" ")[2])
        case "NOAUTH" | "WRONGPASS":
            return CredentialsRefused("Redis wants a password: set redisPassword")
        case "NOPERM":
            return Misconfigured(f"the Redis user lacks a permission: {message}", "PermissionDenied")
        case "OOM":
            return OutOfMemory()
    return (Unavailable if code in _TRANSIENT else StoreFailure)(f"Redis answered: {message}")


def checked(reply: Any) -> Any:
    if isinstance(reply, ReplyError):
        raise translate(reply)
    return reply
