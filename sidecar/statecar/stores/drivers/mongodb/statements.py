"""The parts of update and delete commands. Expiry follows the server's clock."""

from typing import Any

from statecar.stores.base import Write
from statecar.stores.common import prefix_end
from statecar.stores.drivers.mongodb import document

Statement = dict[str, Any]

LIVE = {"$or": [{"$not": ["$_ttl"]}, {"$gt": ["$_ttl", "$$NOW"]}]}
PRESENT = {"$ne": [{"$type": "$value"}, "missing"]}


def update(write: Write, etag: str, *, kept_if: Any = None) -> Statement:
    """Replaces the whole document, unless the expression `kept_if` is true of the old one."""
    new: Any = document.encode(write, etag)
    if write.ttl or write.kept_expiry is not None or kept_if:
        expiry = {"$add": ["$$NOW", write.ttl * 1000]} if write.ttl else write.kept_expiry and "$_ttl"
        new = {"$mergeObjects": [{"$literal": new}, {"_ttl": expiry}]}
        new = [{"$replaceWith": {"$cond": [kept_if, "$$ROOT", new]} if kept_if else new}]
    return {"q": _match(write), "u": new, "upsert": write.etag is None}


def delete(write: Write) -> Statement:
    return {"q": _match(write), "limit": 1}


def lock(write: Write) -> list[Statement]:
    """A transaction locks only what it changes, so these change the document and then change it back."""
    return [{"q": _match(write), "u": {verb: {"_locked": True}}} for verb in ("$set", "$unset")]


def starting_with(prefix: str, after: str | None = None) -> dict[str, str]:
    start = {"$gt": after} if after is not None and after >= prefix else {"$gte": prefix}
    return start | ({"$lt": end} if (end := prefix_end(prefix)) else {})


def _match(write: Write) -> Statement:
    return (
        {"_id": write.key} if write.etag is None else {"_id": write.key, "_etag": write.etag, "$expr": LIVE}
    )
