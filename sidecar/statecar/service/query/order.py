"""A query's sort order, and the page tokens that name a place in it.

A token holds the last row's key and sort values. Where those are long it holds their digest and how they
start, and the next page reads them from the row. If the row has changed, how they start must do.
"""

import decimal
import hashlib
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from statecar.errors import BadRequest
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.keyspace.tokens import foreign_token, make_token, read_token
from statecar.state.limits import check_reply_size
from statecar.state.reads import Record
from statecar.stores.documents import (
    MISSING,
    Rank,
    document,
    encode,
    follower,
    is_number,
    members,
    parse,
    rank,
    ranked_size,
)
from statecar.stores.query import Position, SortKey

MAX_SORT_KEYS = 16
_MOST_TOKEN_VALUE_BYTES = 1024
_KEPT_CHARACTERS = 256
_ROUNDING = decimal.Context(prec=_KEPT_CHARACTERS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])

Place = tuple[Any, ...]
IsAfter = Callable[[Place, list[Any]], bool]
"""Takes a row's place and sort values."""


class _Descending(msgspec.Struct, frozen=True, gc=False):
    rank: Rank

    def __lt__(self, other: "_Descending") -> bool:
        return other.rank < self.rank


class Order:
    """Ties go by key, so the order is total."""

    def __init__(self, written: Any) -> None:
        if not isinstance(written, list) or len(written) > MAX_SORT_KEYS:
            raise BadRequest(f"sort must be an array of at most {MAX_SORT_KEYS} keys")
        pairs = [members(item, "a sort item", "key", "order") for item in written]
        self._terms = [(path, str(order or "ASC").strip().upper()) for path, order in pairs]
        if any(order not in ("ASC", "DESC") for _, order in self._terms):
            raise BadRequest("a sort order must be ASC or DESC")
        self._followers = [follower(path, "a sort key") for path, _ in self._terms]
        self.keys = tuple(SortKey(path, order == "DESC") for path, order in self._terms)
        self._directions = [_Descending if key.descending else tuple for key in self.keys]
        """Each takes a rank, which is a tuple already."""

    def values(self, document: Any) -> list[Any]:
        values, size = [], 0
        for follow in self._followers:
            values.append(value := follow(document))
            if type(value) in (list, dict):
                check_reply_size(size := size + ranked_size(value))
        return values

    def place(self, values: list[Any], key: str) -> Place:
        return *map(operator.call, self._directions, map(rank, values)), key

    def token(self, values: list[Any], key: str) -> str:
        size = 0
        for count, box in enumerate(_boxed(values), 1):
            if (size := size + len(encode(box))) > _MOST_TOKEN_VALUE_BYTES:
                return make_token(encode([key, _digest(values), *_boxed(_start(values, count))]), self._terms)
        return make_token(encode([key, *_boxed(values)]), self._terms)

    async def after_token(self, token: Any, scan: BudgetedScan) -> tuple[IsAfter, Position | None]:
        """The position is None if the token can no longer give it exactly."""
        try:
            key, *boxes = parse(read_token(str(token), self._terms), "token")
            digest = boxes.pop(0) if boxes and type(boxes[0]) is int else None
            key, values = str(key), [next(iter(box), MISSING) for box in boxes]
        except (TypeError, ValueError):
            raise foreign_token() from None
        if len(values) > len(self._terms) or (digest is None and len(values) < len(self._terms)):
            raise foreign_token()
        if digest is not None:
            found = await scan.value(key)
            now = self.values(document(found.value)) if isinstance(found, Record) else []
            if _digest(now) != digest:
                return self._after_start(values, digest, key), None
            values = now
        last = self.place(values, key)
        return lambda place, _values: last < place, Position(tuple(values), key)

    def _after_start(self, start: list[Any], digest: int, key: str) -> IsAfter:
        last = self.place(start, "")

        def is_after(place: Place, values: list[Any]) -> bool:
            if (coarse := self.place(_start(values, len(start)), "")) != last:
                return last < coarse
            if _digest(values) == digest:
                return bool(key < place[-1])
            raise BadRequest(
                "the last row of the page before has changed, and its sort value was too long for the token "
                "to tell it from another's: start again without a token"
            )

        return is_after


def _boxed(values: list[Any]) -> list[list[Any]]:
    return [[] if value is MISSING else [value] for value in values]


def _digest(values: list[Any]) -> int:
    return int.from_bytes(hashlib.blake2b(encode(_boxed(values)), digest_size=7).digest())


def _start(values: list[Any], count: int) -> list[Any]:
    """The first values, with the last of them cut short in a way that never swaps the order of two."""
    *whole, last = values[:count] or [MISSING]
    if type(last) is str:
        last = last[:_KEPT_CHARACTERS]
    elif is_number(last):
        last = _ROUNDING.create_decimal(last)
    elif type(last) in (list, dict):
        last = type(last)()
    return [*whole, last]
