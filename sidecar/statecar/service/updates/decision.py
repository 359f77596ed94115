"""Reads the keys that some operations depend on, and makes writes that conflict if any has changed since."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from statecar.errors import BadRequest, NotSupported, TooLarge
from statecar.service.updates.edits import Edit
from statecar.state import garbage
from statecar.state.changes import Change, conflict_of, is_conditional, metadata_value
from statecar.state.conditions import Condition
from statecar.state.keys import Space
from statecar.state.limits import MAX_REPLY_BYTES
from statecar.state.reads import ReadOptions, Record
from statecar.state.store import Store, Write
from statecar.telemetry.tally import tally

_PARALLEL_READS = 8


class Operation(msgspec.Struct, gc=False):
    """A save or delete; or an edit or a check, whose `change` has the key and the options, and no value."""

    change: Change
    edit: Edit | None = None
    condition: Condition | None = None
    only_checks: bool = False

    @property
    def reads(self) -> bool:
        return bool(self.edit or self.condition or self.only_checks or is_conditional(self.change))

    def asked(self, store: Store, space: Space) -> Write:
        """Its options, checked, with a stand-in for the value."""
        if self.edit and self.edit.create_ttl:
            if _has_ttl(self.change):
                raise BadRequest("give one of ttlInSeconds and createTtlInSeconds")
            if not store.plan.capabilities.ttl:
                title = store.plan.spec.title
                raise NotSupported(f"this {title} store cannot expire keys, so createTtlInSeconds is refused")
        saves = self.edit or self.change.value is not None
        return store.prepare(replace(self.change, value=b"0" if saves else None, is_json=True), space)


class Decision(msgspec.Struct):
    writes: list[Write]
    """One for each key."""
    shown: list[bytes | None]
    """For each operation that is an edit, what its reply shows."""
    last_value: bytes | None
    edited_bytes: int


class _Key(msgspec.Struct, gc=False):
    """As the operations so far leave it."""

    now: Record | None = None
    was_read: bool = False
    etag_read: str | None = None
    write: Write | None = None


async def decide(
    store: Store, operations: Sequence[Operation], space: Space, max_value_bytes: int
) -> Decision:
    """Raises `Conflict` or `Refused` for the first operation that cannot apply."""
    asked = [operation.asked(store, space) for operation in operations]
    keys = await _read(store, operations, space)
    decision = Decision([], [], None, 0)
    for operation, options in zip(operations, asked, strict=True):
        change, edit = operation.change, operation.edit
        key = keys.setdefault(change.key, _Key())
        now = key.now
        if (options.etag and (not now or now.etag != options.etag)) or (options.create_only and now):
            raise conflict_of(change)
        if operation.condition:
            operation.condition.check(change.key, now)
        if operation.only_checks:
            options.check_only = True
            key.write = key.write or options
            decision.shown.append(None)
            continue
        if edit:
            change = _edited(change, edit, now, max_value_bytes)
            decision.edited_bytes += max(len(change.value or b""), len(now.value) if now else 0)
            _check_size(decision.edited_bytes)
        write = store.prepare(change, space)
        write.guard_only = not options.create_only
        write.strong |= bool(key.write and key.write.strong)
        if edit and now and not _has_ttl(change):
            write.ttl, write.kept_expiry = key.write.ttl if key.write else None, now.expires_at
        # No caller can know the ETag of a value that is not written yet.
        key.now = None if change.value is None else Record(change.value, None, write.kept_expiry)
        key.write, decision.last_value = write, change.value
        decision.shown.append(edit.shown(change.value) if edit and change.value else None)
    decision.writes = [_with_check(store, key) for key in keys.values()]
    return decision


async def _read(store: Store, operations: Sequence[Operation], space: Space) -> dict[str, _Key]:
    wanted = {each.change.key: each.change for each in operations if each.reads}
    edited = {each.change.key for each in operations if each.edit}
    keys: dict[str, _Key] = {}
    size = 0
    tally().keys_read += len(wanted)

    async def read(change: Change) -> None:
        nonlocal size
        options = ReadOptions(None, change.metadata, latest=True, as_stored=True)
        if now := await store.get(change.key, options, space):
            garbage.handled(len(now.value))
            if not now.etag:
                raise NotSupported(
                    "another program wrote this key with no ETag: save or delete it once first"
                )
            now = store.decode(now) if change.key in edited else Record(b"", now.etag, now.expires_at)
            _check_size(size := size + len(now.value))
        keys[change.key] = _Key(now, True, now.etag if now else None)

    changes = list(wanted.values())
    for start in range(0, len(changes), _PARALLEL_READS):
        some = changes[start : start + _PARALLEL_READS]
        await (read(*some) if len(some) == 1 else asyncio.gather(*map(read, some)))
    return keys


def _edited(change: Change, edit: Edit, now: Record | None, max_value_bytes: int) -> Change:
    if len(value := edit(now.value if now else None)) > max_value_bytes:
        raise TooLarge(f"the result is over the size limit of {max_value_bytes} bytes")
    change = replace(change, value=value, is_json=True)
    if edit.create_ttl and not now:
        change.metadata = {**change.metadata, "ttlInSeconds": str(edit.create_ttl)}
    return change


def _has_ttl(change: Change) -> bool:
    return bool(metadata_value(change.metadata, "ttlinseconds").strip())


def _with_check(store: Store, key: _Key) -> Write:
    write = key.write
    assert write
    if key.was_read:
        write.etag, write.create_only = key.etag_read, not key.etag_read
    # Any store can check that a key is absent, by deleting it only if it is.
    write.check_only = write.check_only and not write.create_only
    if write.check_only and not store.plan.capabilities.checks:
        raise NotSupported(
            f"this {store.plan.spec.title} store can check a key that exists only by writing it: "
            "use an upsert with its etag"
        )
    return write


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise TooLarge(f"the patched and incremented values are over the limit of {MAX_REPLY_BYTES} bytes")
