"""DynamoDB, in Dapr's layout. Each check is a condition on the write itself."""

import math
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from statecar.errors import (
    BadRequest,
    Conflict,
    Misconfigured,
    StateError,
    Throttled,
    TooLarge,
    UnreadableValue,
)
from statecar.stores._shared import aws
from statecar.stores._shared.contention import Contended, outlasting_contention
from statecar.stores._shared.throttling import asked_wait
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.common import expiry
from statecar.stores.drivers.dynamodb import DynamoSettings

_LONGEST_ETAG = 256


class DynamoDriver(Driver[DynamoSettings]):
    def __init__(self, settings: DynamoSettings) -> None:
        super().__init__(settings)
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        self._client = await aws.connect("dynamodb", self.settings, self._stack)
        try:
            await self.ping()
        except BadRequest as error:
            raise Misconfigured(
                f"{error}; the table's only key must be the string attribute that partitionKey names"
            ) from None

    async def close(self) -> None:
        await self._stack.aclose()

    async def ping(self) -> None:
        await self.get("||ping", Read())

    async def get(self, key: str, read: Read) -> Record | None:
        reply = await self._call(
            "get_item", TableName=self.settings.table, Key=self._key(key), ConsistentRead=read.strong
        )
        if not (item := reply.get("Item")) or self._expired(item):
            return None
        value = item.get("value", {"B": b""})
        if not value.keys() & {"S", "B"}:
            raise UnreadableValue("the item's value attribute is neither a string nor binary")
        data = value["S"].encode() if "S" in value else value["B"]
        return Record(data, item.get("etag", {}).get("S"), self._expires_at(item))

    async def save(self, write: Write, value: bytes) -> str:
        request = self._request(write)
        await self._call("put_item", [write], **request)
        return str(request["Item"]["etag"]["S"])

    async def delete(self, write: Write) -> None:
        await self._call("delete_item", [write], **self._request(write))

    async def transact(self, writes: Sequence[Write]) -> None:
        items = [{_verb(write): self._request(write)} for write in writes]
        await self._call("transact_write_items", writes, TransactItems=items)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        name = self.settings.key_attribute
        names = {"#key": name} | ({"#ttl": ttl} if (ttl := self.settings.ttl_attribute) else {})
        request: dict[str, Any] = {"ExpressionAttributeNames": names, "ProjectionExpression": ",".join(names)}
        if prefix:
            request["FilterExpression"] = "begins_with(#key, :prefix)"
            request["ExpressionAttributeValues"] = {":prefix": {"S": prefix}}
        if cursor:
            request["ExclusiveStartKey"] = self._key(cursor)
        # Limit counts the items that are looked at, other apps' too.
        reply = await self._call(
            "scan", TableName=self.settings.table, Limit=max(limit, 100), ConsistentRead=True, **request
        )
        keys = [item[name]["S"] for item in reply["Items"] if not self._expired(item)]
        if len(keys) > limit:
            return KeyPage(keys[:limit], keys[limit - 1])
        return KeyPage(keys, reply.get("LastEvaluatedKey", {}).get(name, {}).get("S"))

    def _key(self, key: str) -> dict[str, Any]:
        return {self.settings.key_attribute: {"S": key}}

    def _expires_at(self, item: Mapping[str, Any]) -> float | None:
        seconds = item.get(self.settings.ttl_attribute, {}).get("N")
        return None if seconds is None else float(seconds)

    def _expired(self, item: Mapping[str, Any]) -> bool:
        """DynamoDB may take days to remove an expired item."""
        return (expires_at := self._expires_at(item)) is not None and expires_at <= time.time()

    def _request(self, write: Write) -> dict[str, Any]:
        request = {"TableName": self.settings.table, **self._condition(write)}
        if write.value is None:
            return request | {"Key": self._key(write.key)}
        item = self._key(write.key) | {
            "value": {"S": write.value.decode()} if write.is_json else {"B": write.value},
            "etag": {"S": f"{secrets.randbits(64):x}"},
        }
        if expires_at := expiry(write):
            item[self.settings.ttl_attribute] = {"N": str(math.ceil(expires_at))}
        return request | {"Item": item}

    def _condition(self, write: Write) -> dict[str, Any]:
        values = {}
        if write.etag is not None:
            if len(write.etag) > _LONGEST_ETAG:
                raise Conflict(write.key)
            names, values = {"#etag": "etag"}, {":etag": {"S": write.etag}}
            check, with_expiry = "#etag = :etag", " AND NOT #ttl <= :now"
        elif write.create_only:
            names = {"#key": self.settings.key_attribute}
            check, with_expiry = "attribute_not_exists(#key)", " OR #ttl <= :now"
        else:
            return {}
        if self.settings.ttl_attribute:
            check += with_expiry
            names["#ttl"], values[":now"] = self.settings.ttl_attribute, {"N": f"{time.time():.3f}"}
        condition = {"ConditionExpression": check, "ExpressionAttributeNames": names}
        return condition | ({"ExpressionAttributeValues": values} if values else {})

    async def _call(self, operation: str, writes: Sequence[Write] = (), **request: Any) -> Any:
        async def attempt() -> Any:
            try:
                with aws.translated("DynamoDB", writes=bool(writes)):
                    return await getattr(self._client, operation)(**request)
            except aws.Refusal as refusal:
                raise _meaning(refusal, writes) from None

        return await outlasting_contention(attempt)


def _verb(write: Write) -> str:
    return "ConditionCheck" if write.check_only else "Delete" if write.value is None else "Put"


def _meaning(refusal: aws.Refusal, writes: Sequence[Write]) -> StateError:
    reasons = refusal.reply.get("CancellationReasons", ())
    codes = [reason.get("Code") for reason in reasons] or [refusal.code.removesuffix("Exception")]
    message = str(refusal)
    if "ConditionalCheckFailed" in codes:
        return Conflict(writes[codes.index("ConditionalCheckFailed")].key)
    if "ThrottlingError" in codes or "ProvisionedThroughputExceeded" in codes:
        return Throttled(message, asked_wait(refusal.reply["ResponseMetadata"]["HTTPHeaders"]))
    if "TransactionConflict" in codes or "ReplicatedWriteConflict" in codes:
        return Contended(message)
    if "ResourceNotFound" in codes:
        return Misconfigured(f"{message}; create the table, or check table and region")
    if "Validation" in codes or "ValidationError" in codes:
        return (TooLarge if "size" in message or "larger" in message else BadRequest)(message)
    return refusal
