"""JSON Merge Patch (RFC 7396), JSON Patch (RFC 6902) and increment.

Only the containers that an edit reaches into are opened. All else stays raw text, and so keeps every digit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, cast

import msgspec
from msgspec import UNSET, Raw, UnsetType

from statecar.errors import BadRequest, Refused, TooLarge
from statecar.state.numbers import exact_sum
from statecar.state.plan import MAX_TTL
from statecar.stores import documents
from statecar.stores.json_bounds import MAX_NESTING, check_nesting
from statecar.text import quote

MAX_OPERATIONS = 1000
MAX_COPIED_BYTES = 16 * 2**20

_NULL = Raw(b"null")
_CONTAINER = msgspec.json.Decoder(list[Raw] | dict[str, Raw])
_ANY_JSON = msgspec.json.Decoder(Raw)
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_MISTYPED_PATH = re.compile(r"\A(?:[/.\s]|\$\.)|[.\s]\Z|\.[.\s]|\s\.|\[[0-9]+\]")
_POINTER = re.compile(r"(?:/(?:[^/~]|~[01])*+)*+")


class EditFailed(Refused):
    reason = "PATCH_FAILED"


class OutOfBounds(Refused):
    reason = "OUT_OF_BOUNDS"


@dataclass(frozen=True)
class Edit:
    apply: Callable[[bytes | None], bytes]
    text: bytes
    """The same for the same edit, and for no other."""
    shown: Callable[[bytes], bytes] = bytes
    """The part of the new value that a reply shows."""
    create_ttl: int | None = None

    def __call__(self, current: bytes | None) -> bytes:
        """From the current value, or None for an absent key, to the new one."""
        return self.apply(current)


class Operation(msgspec.Struct):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: str
    source: str | None = msgspec.field(default=None, name="from")
    value: Raw | UnsetType = UNSET


def merge_patch(text: bytes) -> Edit:
    patch = _decode(_ANY_JSON, text)
    return Edit(lambda current: msgspec.json.encode(_merged(_stored(current), patch)), b"merge" + text)


def json_patch(text: bytes) -> Edit:
    operations = _decode(msgspec.json.Decoder(list[Operation]), text)
    if len(operations) > MAX_OPERATIONS:
        raise BadRequest(f"the patch is over the limit of {MAX_OPERATIONS} operations")

    def edit(current: bytes | None) -> bytes:
        document = _Document(None if current is None else _stored(current))
        for number, operation in enumerate(operations):
            try:
                document.apply(operation)
            except EditFailed as error:
                raise EditFailed(f"operation {number} ({operation.op}) failed: {error}") from None
        return document.text()

    return Edit(edit, b"patch" + text)


def increment(
    by: Raw, path: str = "", least: Raw = _NULL, most: Raw = _NULL, create_ttl: int | None = None
) -> Edit:
    step, follow = _number(by, "by"), documents.follower(path, '"path"')
    low, high = (
        None if raw == _NULL else _number(raw, name) for raw, name in ((least, "min"), (most, "max"))
    )
    if low is not None and high is not None and low > high:
        raise BadRequest('"min" is above "max"')
    if _MISTYPED_PATH.search(path):  # it would make a new field, and count there from 0
        raise BadRequest('"path" has only dots between its steps, as in "stock.free" or "items.0.count"')
    if create_ttl is not None and not 0 < create_ttl <= MAX_TTL:
        raise BadRequest(f'"createTtlInSeconds" must be from 1 to {MAX_TTL}')
    # Adding 1.0 must not turn a counter into 2.0, which a typed client cannot read as an integer.
    if (whole := exact_sum(step, 0)) == int(whole):
        step = int(whole)

    def add(current: bytes | None) -> bytes:
        number = 0 if current is None else documents.document(current)
        if not documents.is_number(number):
            raise EditFailed(f"the stored value{path and f' at {quote(path)}'} is not a JSON number")
        total = exact_sum(number, step)
        if low is not None and total < low:
            raise OutOfBounds(f"the result would be below the minimum of {low}; nothing was written")
        if high is not None and total > high:
            raise OutOfBounds(f"the result would be above the maximum of {high}; nothing was written")
        return documents.encode(total)

    def add_at_path(current: bytes | None) -> bytes:
        document = None if current is None else _stored(current)
        return msgspec.json.encode(_changed_at(document, path.split("."), add))

    text = msgspec.json.encode([by, path, least, most, create_ttl])
    if not path:
        return Edit(add, text, create_ttl=create_ttl)
    return Edit(add_at_path, text, lambda value: documents.encode(follow(Raw(value))), create_ttl)


def _number(raw: Raw, name: str) -> Decimal | int:
    if not documents.is_number(number := documents.parse(bytes(raw), "body")):
        raise BadRequest(f'"{name}" must be a JSON number')
    return cast(Decimal | int, number)


def _changed_at(node: Raw | None, steps: list[str], change: Callable[[bytes | None], bytes]) -> Any:
    """Makes the objects that are missing on the way."""
    if not steps:
        return Raw(change(None if node is None else bytes(node)))
    container, step = {} if node is None else _opened(node), steps[0]
    if isinstance(container, dict):
        container[step] = _changed_at(container.get(step), steps[1:], change)
    elif isinstance(container, list) and _INDEX.fullmatch(step) and int(step) < len(container):
        container[int(step)] = _changed_at(container[int(step)], steps[1:], change)
    else:
        raise EditFailed(f"the stored value has no object to hold {quote(step)}")
    return container


def _decode(decoder: msgspec.json.Decoder[Any], text: bytes | Raw) -> Any:
    try:
        return decoder.decode(text)
    except ValueError as error:
        raise BadRequest(f"the patch is malformed: {str(error)[:300]}") from None


def _stored(current: bytes | None) -> Raw:
    check_nesting(current or b"")
    try:
        return _ANY_JSON.decode("null" if current is None else current.decode())
    except ValueError:
        raise EditFailed("the stored value is not JSON") from None


def _opened(node: Any) -> Any:
    """A container as a list or dict of raw members; anything else as it is."""
    is_container = isinstance(node, Raw) and memoryview(node)[0] in b"[{"
    return _decode(_CONTAINER, node) if is_container else node


def _merged(target: Any, patch: Raw) -> Any:
    if memoryview(patch)[0] != ord("{"):
        return patch
    merged = members if isinstance(members := _opened(target), dict) else {}
    for name, member in _opened(patch).items():
        if member == Raw(b"null"):
            merged.pop(name, None)
        else:
            merged[name] = _merged(merged.get(name), member)
    return merged


class _Document:
    def __init__(self, value: Raw | None) -> None:
        self._top: dict[str, Any] = {} if value is None else {"": value}
        self._copied = 0

    def text(self) -> bytes:
        if not self._top:
            raise EditFailed("the patch leaves no value")
        return self._encode(self._top[""])

    def apply(self, operation: Operation) -> None:
        value: Any = operation.value
        if operation.op in ("move", "copy"):
            if operation.source is None:
                raise EditFailed('it needs "from"')
            if operation.op == "move" and operation.path.startswith(operation.source + "/"):
                raise EditFailed("a value cannot move into itself")
            parent, at = self._find(operation.source)
            value = parent.pop(at) if operation.op == "move" else Raw(self._copy(parent[at]))
        elif value is UNSET and operation.op != "remove":
            raise EditFailed('it needs "value"')

        adds = operation.op in ("add", "move", "copy")
        parent, at = self._find(operation.path, adds)
        if operation.op == "remove":
            del parent[at]
        elif operation.op == "test":
            found, wanted = (documents.parse(self._copy(node), "value") for node in (parent[at], value))
            if documents.rank(found) != documents.rank(wanted):
                raise EditFailed(f"the value at {quote(operation.path)} differs")
        elif adds and isinstance(parent, list):
            parent.insert(at, value)
        else:
            parent[at] = value

    def _find(self, pointer: str, may_be_new: bool = False) -> tuple[Any, Any]:
        """The container that holds what the pointer names, and its name or index there."""
        if not _POINTER.fullmatch(pointer) or pointer.count("/") > MAX_NESTING:
            raise EditFailed(f"{quote(pointer)} is not a JSON Pointer such as /items/0")
        parent: Any = self._top
        steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")]
        for depth, step in enumerate(steps, 1):
            new = may_be_new and depth == len(steps)
            at: Any = step
            if isinstance(parent, list):
                at = len(parent) if step == "-" else int(step) if _INDEX.fullmatch(step) else -1
                found = 0 <= at < len(parent) + new
            else:
                found = isinstance(parent, dict) and (new or at in parent)
            if not found:
                raise EditFailed(
                    f"there is nothing at {quote(pointer)}" if self._top else "there is no such key"
                )
            if depth < len(steps):
                parent[at] = _opened(parent[at])
                parent = parent[at]
        return parent, at

    def _copy(self, node: Any) -> bytes:
        text = self._encode(node)
        self._copied += len(text)
        if self._copied > MAX_COPIED_BYTES:  # each copy can double the value
            raise TooLarge(f"the patch copies and tests more than the limit of {MAX_COPIED_BYTES} bytes")
        return text

    def _encode(self, node: Any) -> bytes:
        try:
            text = msgspec.json.encode(node)
        except RecursionError:
            raise BadRequest(f"the result is over the nesting limit of {MAX_NESTING} levels") from None
        check_nesting(text)
        return text
