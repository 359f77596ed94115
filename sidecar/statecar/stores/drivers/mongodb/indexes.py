"""A declared index is a few of MongoDB's, each on one field.

None is a compound index on several paths. MongoDB would refuse to save a value with arrays at two of
them, and a partial index cannot leave such values out. For the same reason a path with a step of digits
has no index: a value such as `[{"0": 1}]` would be refused as ambiguous.
"""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any

import pymongo
from pymongo import IndexModel, errors
from pymongo.asynchronous.collection import AsyncCollection

from statecar.stores.drivers.mongodb import statements, terms
from statecar.stores.drivers.mongodb.failures import translated
from statecar.stores.query import Index, IndexOutOfStep

IS_TEXT = {"value": {"$type": "string"}}
IS_LIST = {"value": {"$type": "array"}}

_BUILD_SECONDS = 7 * 86400
_BAD_VALUE, _NO_COLLECTION, _NO_INDEX = 2, 26, 27


class Part(enum.Enum):
    FIRST_PATH = "first"
    """Finds the matches of a condition."""
    LAST_PATH = "last"
    """Finds a page in order. With one path, it is the same as the first."""
    ARRAYS = "arrays"
    """The values with an array at the last path, which MongoDB files by its elements."""
    LISTS = "lists"
    """The values that are arrays themselves, which MongoDB looks into."""
    TEXT = "text"
    """The values that are kept as text."""


def for_filter(indexes: Sequence[Index], paths: Sequence[str]) -> Index | None:
    return next(
        (each for path in paths for each in indexes if _field(each, 0) and each.paths[0] == path), None
    )


def for_sort(indexes: Sequence[Index], path: str) -> Index | None:
    return next((each for each in indexes if _field(each, -1) and each.paths[-1] == path), None)


def name_of(index: Index, part: Part) -> str:
    if part is Part.LAST_PATH and len(index.paths) == 1:
        part = Part.FIRST_PATH
    return f"statecar_{index.name}_{part.value}"


async def build(collection: AsyncCollection[dict[str, Any]], index: Index, collation: dict[str, Any]) -> None:
    """The server does nothing for one that it has, and waits for one that it is building."""
    parts: dict[str, tuple[str, dict[str, Any]]] = {}
    if first := _field(index, 0):
        parts[name_of(index, Part.FIRST_PATH)] = first, {}
    if last := _field(index, -1):
        parts[name_of(index, Part.LAST_PATH)] = last, {}
        parts[name_of(index, Part.ARRAYS)] = "_id", {last: {"$type": "array"}}
        parts[name_of(index, Part.LISTS)] = "_id", IS_LIST
    if not parts:
        return
    parts[name_of(index, Part.TEXT)] = "_id", IS_TEXT
    own = {"_id": statements.starting_with(index.root)}
    # No document has the second field. It keeps apart two indexes that would otherwise be the same.
    models = [
        IndexModel([(field, 1), (f"_{name}", 1)], name=name, partialFilterExpression=own | only, **collation)
        for name, (field, only) in parts.items()
    ]
    with translated(), pymongo.timeout(_BUILD_SECONDS):
        await collection.create_indexes(models)


async def drop(collection: AsyncCollection[dict[str, Any]], index: Index) -> None:
    for name in {name_of(index, part) for part in Part}:
        with translated():
            await collection.database.command(
                {"dropIndexes": collection.name, "index": name}, allowable_errors=(_NO_COLLECTION, _NO_INDEX)
            )


@contextlib.contextmanager
def relying_on(index: Index | None) -> Iterator[None]:
    try:
        yield
    except errors.OperationFailure as error:
        if index and error.code == _BAD_VALUE and "hint" in str(error):
            raise IndexOutOfStep(
                index, f"MongoDB lacks an index whose name starts with statecar_{index.name}"
            ) from None
        raise


def _field(index: Index, at: int) -> str | None:
    """None for the order of keys too, which `_id` has, and for the whole value, which it would only copy."""
    return terms.field(index.paths[at]) if index.paths and index.paths[at] else None
