"""The JSON of an increment, and of the operations that a transaction has beyond Dapr's."""

from collections.abc import Mapping

import msgspec
from msgspec import UNSET, Raw, UnsetType

from statecar.errors import BadRequest, UnknownOperation
from statecar.service.updates import edits
from statecar.service.updates.decision import Operation
from statecar.state.changes import Change
from statecar.state.conditions import Condition, Versions
from statecar.text import quote
from statecar.transport.http.routes.bodies import Body, Item, Metadata, Strict

_NULL = Raw(b"null")
_ANY = Versions(is_any=True)


class Increment(Item):
    by: Raw = msgspec.field(default_factory=Raw(b"1").copy)
    path: str | None = None
    min: Raw = msgspec.field(default_factory=_NULL.copy)
    max: Raw = msgspec.field(default_factory=_NULL.copy)
    create_ttl_in_seconds: int | None = None

    def as_operation(self, url_metadata: Mapping[str, str]) -> Operation:
        change = _without_value(self, url_metadata, 'an increment takes "by"')
        edit = edits.increment(self.by, self.path or "", self.min, self.max, self.create_ttl_in_seconds)
        return Operation(change, edit)


class Patch(Item):
    merge_patch: Raw | UnsetType = UNSET
    json_patch: Raw | UnsetType = UNSET

    def as_operation(self, url_metadata: Mapping[str, str]) -> Operation:
        change = _without_value(self, url_metadata, 'a patch takes "mergePatch" or "jsonPatch"')
        if self.merge_patch is not UNSET and self.json_patch is UNSET:
            return Operation(change, edits.merge_patch(bytes(self.merge_patch)))
        if self.json_patch is not UNSET and self.merge_patch is UNSET:
            return Operation(change, edits.json_patch(bytes(self.json_patch)))
        raise BadRequest('a patch takes one of "mergePatch" and "jsonPatch"')


class Check(Item):
    exists: bool | None = None

    def as_operation(self, url_metadata: Mapping[str, str]) -> Operation:
        change = _without_value(self, url_metadata, 'a check takes "etag" or "exists"')
        if change.etag and self.exists is not False:
            # As a condition, so that last-write cannot turn the check off.
            condition, change.etag = Condition(Versions(frozenset({change.etag}))), None
        elif change.etag or self.exists is None:
            raise BadRequest('a check takes one of "etag" and "exists"')
        else:
            condition = Condition(among=_ANY) if self.exists else Condition(not_among=_ANY)
        return Operation(change, None, condition, only_checks=True)


class AnyOperation(Strict):
    operation: str
    """upsert, delete, increment, patch or check"""
    request: Raw


class AnyTransaction(Strict):
    operations: list[AnyOperation] | None
    metadata: Metadata | None = None


class Result(msgspec.Struct, omit_defaults=True):
    key: str
    value: Raw | UnsetType = UNSET


class TransactionResults(msgspec.Struct):
    results: list[Result]


# Skipping a mistyped "by" or "min" would change the wrong amount.
INCREMENT = Body(Increment, skips_unknown=False)
ANY_TRANSACTION = Body(AnyTransaction)
_ITEM = Body(Item)
_BODIES: dict[str, Body[Increment] | Body[Patch] | Body[Check]] = {
    "increment": INCREMENT,
    "patch": Body(Patch, skips_unknown=False),
    "check": Body(Check, skips_unknown=False),
}


def as_operation(written: AnyOperation, url_metadata: Mapping[str, str]) -> Operation:
    word, request = written.operation.strip().lower(), bytes(written.request)
    if word in ("upsert", "delete"):
        return Operation(_ITEM.decode(request).as_change(word == "upsert", url_metadata))
    if word not in _BODIES:
        raise UnknownOperation(
            f"operation type {quote(written.operation)} not supported: "
            "use upsert, delete, increment, patch or check"
        )
    return _BODIES[word].decode(request).as_operation(url_metadata)


def _without_value(item: Item, url_metadata: Mapping[str, str], takes: str) -> Change:
    if item.value != _NULL or item.data is not UNSET:
        raise BadRequest(f'{takes}, not "value" or "data"')
    return item.as_change(False, url_metadata)
