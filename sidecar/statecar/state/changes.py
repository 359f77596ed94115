"""A caller's save or delete, and how it becomes a driver's write."""

from collections.abc import Mapping, Sequence

import msgspec

from statecar.errors import BadRequest, Conflict, NotSupported, TooLarge
from statecar.state.conditions import conflict
from statecar.state.options import PLAIN_METADATA, WRITE_OPTIONS, has_guard, options_in
from statecar.state.plan import Plan, parse_ttl
from statecar.state.retries import RetryPolicy
from statecar.stores.base import Write
from statecar.stores.json_bounds import json_text
from statecar.text import quote


class Change(msgspec.Struct, gc=False):
    """A save, or with no value a delete, with its options as the caller spelled them."""

    key: str
    value: bytes | None
    is_json: bool | None = None
    """None if the caller has not said."""
    etag: str | None = None
    concurrency: str | None = None
    consistency: str | None = None
    metadata: Mapping[str, str] = {}
    retry: RetryPolicy | None = None


def apply_metadata(change: Change) -> bool:
    """Takes the options that its metadata gives, and refuses what it must not skip.

    Returns whether it names a lock or an idempotency key, which only the `Updater` applies.
    """
    metadata, is_guarded = change.metadata, False
    if not PLAIN_METADATA.issuperset(metadata):
        is_guarded = has_guard(metadata)
        consistency, retry = options_in(metadata, WRITE_OPTIONS)
        change.consistency, change.retry = change.consistency or consistency, change.retry or retry
    if not change.is_json and change.value is not None:
        media_type = metadata_value(metadata, "contenttype").partition(";")[0]
        if media_type.strip().lower() == "application/json":
            if json_text(change.value) is None:
                raise BadRequest(f"the value of {quote(change.key)} is not JSON, but its contentType says so")
            change.is_json = True
    return is_guarded


def metadata_value(metadata: Mapping[str, str], lower_name: str) -> str:
    """The last one in any case: URL metadata is merged in after the body's, and beats it."""
    found = ""
    for name, value in metadata.items():
        if name.lower() == lower_name:
            found = value
    return found


def is_conditional(change: Change) -> bool:
    if not change.concurrency:
        return bool(change.etag)
    concurrency = change.concurrency.strip().lower()
    if change.etag:
        return concurrency != "last-write"
    return concurrency == "first-write" and change.value is not None


def to_write(change: Change, stored_key: str, plan: Plan, as_stored: bool) -> Write:
    write = Write(
        stored_key, change.value, change.is_json or False, change.etag or None, metadata=change.metadata
    )
    if change.concurrency:
        if _choose(change.concurrency, "concurrency", "first-write", "last-write"):
            write.create_only = write.etag is None and write.value is not None
        else:
            write.etag = None
    if change.consistency:
        write.strong = is_strong(change.consistency, plan)
    if write.value is not None:
        write.ttl = _ttl(change.metadata, plan) if change.metadata else plan.common.default_ttl
        if not as_stored and (stored := plan.values.encode(write.value)) is not write.value:
            write.value, write.is_json = stored, False
        if (most := plan.capabilities.max_value_bytes) and len(write.value) > most:
            raise TooLarge(
                f"the value of {quote(change.key)} is over "
                f"{plan.spec.title}'s value size limit of {most} bytes"
            )
    return write


def one_for_each_key(writes: Sequence[Write]) -> list[Write]:
    """Fold a transaction's writes so that drivers see each key once, with the effect of running in order."""
    folded: dict[str, Write] = {}
    for write in writes:
        if earlier := folded.get(write.key):
            # The earlier write changed the ETag to one that the caller cannot know.
            if write.etag is not None or (write.create_only and earlier.value is not None):
                raise Conflict(write.key)
            write.etag, write.create_only = earlier.etag, earlier.create_only
            write.strong = write.strong or earlier.strong
        folded[write.key] = write
    return list(folded.values())


def conflict_of(change: Change | None) -> Conflict:
    if not change:
        return Conflict()
    return conflict(change.key, "has changed or does not exist" if change.etag else "already exists")


def is_strong(consistency: str, plan: Plan) -> bool:
    strong = _choose(consistency, "consistency", "strong", "eventual")
    if strong and not plan.capabilities.strong:
        raise NotSupported(f"this {plan.spec.title} store cannot give strong consistency")
    return strong


def _choose(written: str, option: str, yes: str, no: str) -> bool:
    word = written.strip().lower()
    if word not in (yes, no):
        raise BadRequest(f"{option} {quote(written)} is unknown: use {yes} or {no}")
    return word == yes


def _ttl(metadata: Mapping[str, str], plan: Plan) -> int | None:
    written = metadata_value(metadata, "ttlinseconds")
    if not written.strip():
        return plan.common.default_ttl
    try:
        ttl = parse_ttl(written)
    except ValueError as error:
        raise BadRequest(f"ttlInSeconds {quote(written)} {error}") from None
    if ttl and not plan.capabilities.ttl:
        raise NotSupported(f"this {plan.spec.title} store cannot expire keys, so ttlInSeconds is refused")
    return ttl
