"""The JSON bodies of the state routes. Values stay `Raw`: they are never parsed, so no digit changes."""

import functools
import re
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Raw, UnsetType, inspect

from statecar.errors import BadRequest, UnknownOperation
from statecar.state.changes import Change
from statecar.state.limits import check_item_count
from statecar.state.options import READ_OPTIONS, WRITE_OPTIONS, check_same_guards, misplaced, option_meant
from statecar.state.retries import request_policy
from statecar.text import quote

T = TypeVar("T")

Metadata = dict[str, str | int | bool | None]
_NULL = Raw(b"null")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """Strict so that `Body` notices a name in another case, or an unknown one, and checks it."""


class Closed(Strict):
    """Any field here is meant as an option, so an unknown one is refused."""


class Retry(Closed):
    interval: str | int | float | None = None
    threshold: str | int | float | None = None
    pattern: str | None = None


class Options(Closed):
    concurrency: str | None = None
    consistency: str | None = None
    retry_policy: Retry | None = None


class WrappedEtag(Closed):
    """How Dapr's JavaScript SDK types an ETag in a transaction."""

    value: str | None = None


class Item(Strict):
    key: str
    value: Raw = msgspec.field(default_factory=_NULL.copy)  # a schema cannot hold a Raw default
    etag: str | int | WrappedEtag | None = None
    metadata: Metadata | None = None
    options: Options | None = None
    content_type: str | None = None
    data: Annotated[Raw, msgspec.Meta(description="Refused in place of a save's `value`")] | UnsetType = UNSET

    def as_change(self, is_save: bool, url_metadata: Mapping[str, str]) -> Change:
        etag = self.etag.value if isinstance(self.etag, WrappedEtag) else self.etag
        change = Change(
            self.key,
            bytes(self.value) if is_save else None,
            is_save,
            None if etag is None else str(etag),
            metadata=merge_metadata(self.metadata, url_metadata) if self.metadata else url_metadata,
        )
        if self.content_type:
            change.metadata = {**change.metadata, "contentType": self.content_type}
        if (
            self.data is not UNSET and change.value == b"null" and self.data != _NULL
        ):  # a bulk get's reply has the value under that name
            raise misplaced("field", "data", "value")
        if options := self.options:
            change.concurrency, change.consistency = options.concurrency, options.consistency
            if retry := options.retry_policy:
                change.retry = request_policy(retry.interval, retry.threshold, retry.pattern)
        return change


class Operation(Strict):
    operation: str
    request: Item

    def as_change(self, url_metadata: Mapping[str, str]) -> Change:
        word = self.operation.strip().lower()
        if word not in ("upsert", "delete"):
            raise UnknownOperation(
                f"operation type {quote(self.operation)} not supported: use upsert or delete"
            )
        return self.request.as_change(word == "upsert", url_metadata)


class Transaction(Strict):
    operations: list[Operation] | None
    metadata: Metadata | None = None


class BulkGet(Strict):
    keys: list[str] | None
    parallelism: int | str | None = None
    metadata: Metadata | None = None


class BulkItem(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    data: Raw | UnsetType = UNSET
    etag: str | None = None
    metadata: dict[str, str] | None = None
    error: str | None = None


class Saved(msgspec.Struct, gc=False):
    key: str
    etag: str | None


def merge_metadata(written: Metadata | None, overriding: Mapping[str, str]) -> dict[str, str]:
    """An empty value in `overriding` replaces nothing."""
    if written and overriding:
        given = {name.lower() for name, value in written.items() if value is not None}
        overriding = {
            name: value for name, value in overriding.items() if value.strip() or name.lower() not in given
        }
    merged = {
        name: value if isinstance(value, str) else str(value).lower()
        for name, value in (written or {}).items()
        if value is not None
    }
    if overriding:
        check_same_guards(merged, overriding)
        merged = {name: value for name, value in merged.items() if name not in overriding}
    return merged | dict(overriding)


class Body(Generic[T]):
    """Decodes as Dapr does: field names ignore case, and unknown ones that are no option are skipped."""

    def __init__(self, kind: type[T] | UnionType, *, skips_unknown: bool = True) -> None:
        self._skips_unknown = skips_unknown
        self.kind = kind
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(kind)

    def decode(self, text: bytes) -> T:
        if not text:
            raise BadRequest("the request has no body")
        try:
            try:
                return self._decoder.decode(text)
            except msgspec.ValidationError as error:
                if not (self._skips_unknown and "unknown field" in str(error)):
                    raise
                return self._decoder.decode(msgspec.json.encode(_with_exact_names(Raw(text), self._shape)))
        except msgspec.DecodeError as error:
            hint = "; check for an unpaired surrogate escape" if _SURROGATE.search(text) else ""
            raise BadRequest(f"the request body is malformed: {str(error)[:300]}{hint}") from None

    @functools.cached_property
    def _shape(self) -> inspect.Type:
        return inspect.type_info(self.kind)


def _with_exact_names(raw: Raw, shape: inspect.Type) -> Any:
    """Opens `raw` only as deep as `shape` has named fields; values pass through untouched."""
    for option in shape.types if isinstance(shape, inspect.UnionType) else (shape,):
        if isinstance(option, inspect.ListType | inspect.StructType):
            members = _MEMBERS.decode(raw) if bytes(raw).lstrip()[:1] in (b"[", b"{") else None
            if isinstance(option, inspect.ListType) and isinstance(members, list):
                check_item_count(len(members))
                return [_with_exact_names(member, option.item_type) for member in members]
            if isinstance(option, inspect.StructType) and isinstance(members, dict):
                return _exact_fields(members, option)
    return raw


def _exact_fields(members: dict[str, Raw], shape: inspect.StructType) -> dict[str, Any]:
    fields = {field.encode_name.lower(): field for field in shape.fields}
    exact: dict[str, Any] = {}
    given, unknown = set(), []
    for name, member in members.items():
        is_empty = len(member) <= 4 and bytes(member) in _EMPTY
        if not (field := fields.get(name.strip().lower())):
            if not is_empty:
                unknown.append(name)
        elif is_empty:  # "ETag": null must not undo "etag"
            exact.setdefault(field.encode_name, member)
        else:
            exact[field.encode_name] = _with_exact_names(member, field.type)
            given.add(field.encode_name)
    options = _READ_FIELDS if shape.cls is BulkGet else _WRITE_FIELDS
    for name in unknown:
        if (meant := option_meant(name.removeprefix("metadata."), options)) and meant not in given:
            raise misplaced("field", name, meant)
        if issubclass(shape.cls, Closed):
            names = ", ".join(field.encode_name for field in shape.fields)
            raise BadRequest(f"the field {quote(name)} is unknown: use {names}")
    return exact


_EMPTY = (b"null", b'""', b"{}")
_READ_FIELDS = (*READ_OPTIONS, "metadata", "options")
_WRITE_FIELDS = (*WRITE_OPTIONS, "metadata", "options", "value")
_MEMBERS = msgspec.json.Decoder(list[Raw] | dict[str, Raw])
