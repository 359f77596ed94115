"""A declared index is two of MongoDB's: one on its first path, and one of the values that are kept as text.

It is never a compound index on several paths. MongoDB would refuse to save a value with arrays at two of
them, and a partial index cannot leave such values out. For the same reason a path with a step of digits
has no index: a value such as `[{"0": 1}]` would be refused as ambiguous.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pymongo
from pymongo import IndexModel, errors
from pymongo.asynchronous.collection import AsyncCollection

from statecar.stores.drivers.mongodb import statements, terms
from statecar.stores.drivers.mongodb.failures import translated
from statecar.stores.query import Index, IndexOutOfStep

IS_TEXT = {"value": {"$type": "string"}}

_BUILD_SECONDS = 7 * 86400
_BAD_VALUE, _NO_COLLECTION, _NO_INDEX = 2, 26, 27


def choose(indexes: Sequence[Index], paths: Sequence[str]) -> Index | None:
    return next(
        (index for path in paths for index in indexes if _field(index) and index.paths[0] == path), None
    )


def of_path(index: Index) -> str:
    return f"statecar_{index.name}"


def of_text(index: Index) -> str:
    return f"statecar_{index.name}_text"


async def build(collection: AsyncCollection[dict[str, Any]], index: Index, collation: dict[str, Any]) -> None:
    """The server does nothing for one that it has, and waits for one that it is building."""
    if not (field := _field(index)):
        return
    own = {"_id": statements.starting_with(index.root)}
    # No document has the second field. It keeps apart two indexes that would otherwise be the same.
    models = [
        IndexModel([(first, 1), (f"_{name}", 1)], name=name, partialFilterExpression=only, **collation)
        for first, name, only in ((field, of_path(index), own), ("_id", of_text(index), own | IS_TEXT))
    ]
    with translated(), pymongo.timeout(_BUILD_SECONDS):
        await collection.create_indexes(models)


async def drop(collection: AsyncCollection[dict[str, Any]], index: Index) -> None:
    for name in (of_path(index), of_text(index)):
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
            raise IndexOutOfStep(index, f"MongoDB lacks {of_path(index)} or {of_text(index)}") from None
        raise


def _field(index: Index) -> str | None:
    """None for the order of keys too, which `_id` has, and for the whole value, which it would only copy."""
    return terms.field(index.paths[0]) if index.paths and index.paths[0] else None
