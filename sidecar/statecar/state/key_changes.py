"""Judges a definition's encryption keys as it loads, and brings the keyspace record in line with them."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator

import msgspec

from statecar.errors import Misconfigured, NotSupported, Overloaded, StateError, Unavailable
from statecar.state import key_checks, survey
from statecar.state.encryption import Cipher, key_name
from statecar.state.keys import OWN
from statecar.state.keyspace_record import Encryption, KeyspaceRecord, RecordKey
from statecar.state.store import Store

_IF_SHARED = '; if the remaining values are another Component\'s, add leaveDataBehind: "true"'
_ENOUGH_FAILURES = 100


async def accept_keys(store: Store, previous: Cipher | None = None, *, is_reload: bool = False) -> None:
    """Raises `Misconfigured` if the app's data needs a key that this definition lacks.

    `previous` has the keys that last served in this place. They count where there is no record yet.
    """
    for record in store.lease.records:
        await _accept(store, record, previous, is_reload)


async def accept_last_good_keys(store: Store) -> None:
    """A last good definition may be far out of date, so it must not bring back a key that has gone."""
    await check_keys(store)
    if not ((cipher := store.plan.cipher) and cipher.encrypts_writes):
        return
    for record in store.lease.records:
        entry = (await record.read()).encryption.get(store.plan.name, Encryption())
        if cipher.primary not in key_checks.names(entry) and (entry.checks or await _is_plain(store, record)):
            raise key_checks.retired_key(cipher.primary)


async def check_keys(store: Store) -> None:
    """For a reader, which leaves the record as it is."""
    for record in store.lease.records:
        entry = (await record.read()).encryption.get(store.plan.name, Encryption())
        if refusal := key_checks.refusal(entry, store.plan.cipher):
            raise refusal


async def _accept(store: Store, record: RecordKey, previous: Cipher | None, is_reload: bool) -> None:
    component, cipher = store.plan.name, store.plan.cipher
    entries = (await record.read()).encryption
    entry = entries.get(component, Encryption())
    known = entry if entry.checks or not previous else key_checks.with_keys(entry, previous, previous.names)
    if not (cipher or known.checks):
        return
    removed = key_checks.lacking(known, cipher)
    if known.primary in removed and known.announced:  # until then, nothing is written with it
        raise key_checks.missing_key(known.primary, cipher)
    added = await _keys_to_add(store, record, entry, known, is_reload)
    # A value under a key that another Component here also has may be that one's: only the user knows.
    shared = {key for name, other in entries.items() if name != component for key in key_checks.names(other)}
    if ours := removed - shared if store.plan.common.leave_data_behind else removed:
        await _refuse_if_needed(store, record, ours, shared)
    wanted = key_checks.without_keys(entry, removed)
    if cipher:
        wanted = key_checks.with_keys(wanted, cipher, added)
        wanted = msgspec.structs.replace(wanted, primary=cipher.primary if cipher.encrypts_writes else None)

    def change(found: KeyspaceRecord) -> KeyspaceRecord:
        unchanged = found.encryption.get(component, Encryption()) == entry
        return found.with_encryption(component, wanted) if unchanged else found

    try:
        filed = await record.update(change)
    except StateError:
        if key_checks.refusal(entry, cipher):
            raise
        return  # a reader may have no right to write; the lease still stands before every write
    if filed != filed.with_encryption(component, wanted):
        await _accept(store, record, previous, is_reload)  # another sidecar came between


async def _keys_to_add(
    store: Store, record: RecordKey, entry: Encryption, known: Encryption, is_reload: bool
) -> set[str]:
    """Where the record is silent or disagrees, stored values decide: Dapr's have no record."""
    if not (cipher := store.plan.cipher):
        return set()
    differing = key_checks.differing(known, cipher)
    # Once there is a record, a secondary key that it lacks is one that has yet to encrypt anything.
    unfiled = ({cipher.primary} if entry.checks else set(cipher.names)) - key_checks.names(entry)
    # A wrong key must not be the first on record, nor the right one be refused, for want of looking.
    is_first = cipher.encrypts_writes and not (entry.checks or is_reload)
    sought = differing | ({cipher.primary} if is_first else set())
    proved: set[str] = set()
    failures: Counter[str] = Counter()
    for names, sample in ((differing | unfiled, True), (sought, False)):
        if open_names := {name for name in names - proved if failures[name] < _ENOUGH_FAILURES}:
            async for value in _values_if_listable(store, record, sample=sample):
                if (name := key_name(value)) in open_names:
                    if cipher.decrypts(value):
                        proved.add(name)
                    failures[name] += name not in proved
                    if name in proved or failures[name] >= _ENOUGH_FAILURES:
                        open_names.remove(name)
                    if not open_names:
                        break
    if wrong := (differing | set(+failures)) - proved:
        raise key_checks.changed_key(min(wrong))
    return proved | (unfiled if cipher.encrypts_writes else set())


async def _is_plain(store: Store, record: RecordKey) -> bool:
    """Whether a sample has values, and none of them is encrypted."""
    return {bool(key_name(value)) async for value in _values_if_listable(store, record, sample=True)} == {
        False
    }


async def _values(store: Store, record: RecordKey, *, sample: bool) -> AsyncIterator[bytes]:
    for space in store.spaces if sample else (*store.spaces, OWN):
        if store.root(space) == record.prefix + space.path:
            async for value in survey.stored_values(store, space, sample=sample):
                yield value


async def _values_if_listable(store: Store, record: RecordKey, *, sample: bool) -> AsyncIterator[bytes]:
    try:
        async for value in _values(store, record, sample=sample):
            yield value
    except (Unavailable, Overloaded):
        raise
    except StateError:
        pass  # the store cannot list, or this account may not


async def _refuse_if_needed(store: Store, record: RecordKey, removed: set[str], shared: set[str]) -> None:
    try:
        # A store that cannot list has only the user's word that the values have been saved again.
        with contextlib.suppress(NotSupported):
            async for value in _values(store, record, sample=False):
                if (name := key_name(value)) in removed:
                    raise key_checks.missing_key(name, store.plan.cipher, _IF_SHARED * (name in shared))
    except (Misconfigured, Unavailable):
        raise
    except StateError as error:
        raise Misconfigured(
            f"an encryption key can be removed only once no value needs it, and listing them failed: {error}",
            "InvalidEncryptionKey",
        ) from None
