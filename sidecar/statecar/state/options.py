"""Spots a request option that is misspelled or in the wrong place, where skipping it would drop a guard."""

import difflib
import functools
import re
from collections.abc import Mapping

from statecar import text
from statecar.errors import BadRequest, NotSupported
from statecar.state.retries import RetryPolicy, request_policy

RETRY = ("retryInterval", "retryThreshold", "retryPattern")
PROJECTION = "outbox.projection"
READ_OPTIONS = ("consistency", "partitionKey", "retryPolicy", *RETRY)
GUARDS = ("idempotencyKey", "lockResourceId", "lockOwner", "lockFencingToken")
WRITE_OPTIONS = (*READ_OPTIONS, "etag", "concurrency", "ttlInSeconds", "contentType", PROJECTION, *GUARDS)
SCAN_OPTIONS = (*READ_OPTIONS, "prefix", "actorType", "actorKey")
PLAIN_METADATA = frozenset({"ttlInSeconds", "contentType", "partitionKey"})
"""The usual names, which need no check."""

_ITEM_ONLY = "in an item's options, or in the query string"
_RETRY_PLACES = "in the query string, the request metadata or gRPC call metadata"
_PLACES = {
    "etag": "etag in the item, or the header If-Match",
    "concurrency": f"concurrency {_ITEM_ONLY}",
    "consistency": "consistency in an item's options, the query string or the request metadata",
    "retryPolicy": f"retryPolicy in an item's options, or {', '.join(RETRY)} {_RETRY_PLACES}",
    **{name: f"{name} {_RETRY_PLACES}" for name in RETRY},
    **{name: f"{name} in the query string or the request metadata" for name in SCAN_OPTIONS[-3:]},
    "metadata": "metadata in the item, or metadata.NAME in the query string",
    "options": "options in each item, or each option in the query string",
    "value": "value in the item",
}
_OTHER_WORDS = {
    **dict.fromkeys(("ifmatch", "ifnonematch"), "etag"),
    **dict.fromkeys(("firstwrite", "createonly", "ifnotexists"), "concurrency"),
    **dict.fromkeys(("ttl", "ttlsec", "ttlsecs", "ttlms", "ttlinms", "timetolive"), "ttlInSeconds"),
    **dict.fromkeys(("ttlinminutes", "ttlinhours", "ttlindays", "ttlinmilliseconds"), "ttlInSeconds"),
    "fencingtoken": "lockFencingToken",
    "meta": "metadata",
    "opts": "options",
    "val": "value",
}
_GUARD_NAMES = frozenset(map(str.lower, GUARDS))
_LONGEST_NAME = 64


def option_meant(name: str, options: tuple[str, ...]) -> str | None:
    """The option that `name` is, in any case and punctuation or with one typo."""
    return _option_meant(name, options) if len(name) <= _LONGEST_NAME else None


@functools.lru_cache(maxsize=1024)
def _option_meant(name: str, options: tuple[str, ...]) -> str | None:
    word = _letters(name)
    if _OTHER_WORDS.get(word) in options:
        return _OTHER_WORDS[word]
    # The first letter must match, or a plain "tag" would be taken for "etag".
    known = {_letters(option): option for option in options if option[0] == word[:1]}
    near = difflib.get_close_matches(word, known, 1, 0.85)
    near = near or [each for each in known if sorted(each) == sorted(word)]
    return known[near[0]] if near else None


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def has_guard(metadata: Mapping[str, str]) -> bool:
    return any(value and name.lower() in _GUARD_NAMES for name, value in metadata.items())


def check_same_guards(one: Mapping[str, str], other: Mapping[str, str]) -> None:
    """Before two layers of metadata are merged: no lock or idempotency key may replace another."""
    guards = {name.lower(): value.strip() for name, value in one.items() if name.lower() in _GUARD_NAMES}
    for name, value in other.items() if guards else ():
        if (given := guards.get(name.lower())) and value.strip() not in ("", given):
            raise BadRequest(
                f"{text.quote(name)} is given twice, with different values: give it in one place"
            )


def overlaid(shared: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """An operation's metadata beats its transaction's, but cannot take a guard away."""
    check_same_guards(shared, own)
    kept = {name: value for name, value in own.items() if value.strip() or name.lower() not in _GUARD_NAMES}
    return {**shared, **kept}


def misplaced(what: str, name: str, option: str) -> BadRequest:
    place = _PLACES.get(option, f"{option} in the request metadata, or metadata.{option} in the query string")
    return BadRequest(f"the {what} {text.quote(name)} would have no effect here: write {place}")


def options_in(
    metadata: Mapping[str, str], options: tuple[str, ...]
) -> tuple[str | None, RetryPolicy | None]:
    """The consistency and retry policy that request metadata gives, having checked its other names."""
    given = {}
    for name, value in metadata.items():
        if not (value.strip() and (option := option_meant(name, options))):
            continue
        if option == PROJECTION:
            _refuse_projection(value)
        elif _is_metadata_name(name, option):
            given[option] = value
        elif option != "contentType" and not any(
            _is_metadata_name(other, option) and metadata[other].strip() for other in metadata
        ):
            raise misplaced("metadata", name, option)
    return given.get("consistency"), request_policy(*map(given.get, RETRY))


def _is_metadata_name(name: str, option: str) -> bool:
    if option == "partitionKey":  # applying another spelling now would hide keys that were saved with it
        return name == option
    return name.lower() == option.lower() and option not in ("etag", "concurrency", "retryPolicy")


def _refuse_projection(written: str) -> None:
    try:
        is_projection = text.boolean(written)
    except ValueError:
        is_projection = True
    if is_projection:
        raise no_outbox(f"an item with {PROJECTION} is an event to publish, not a value to store")


def no_outbox(cause: str) -> NotSupported:
    return NotSupported(
        f"{cause}, and only daprd has an outbox: call through daprd, or remove the outbox fields "
        f"(outboxPublishPubsub and outboxPublishTopic in the Component, {PROJECTION} in the request)"
    )
