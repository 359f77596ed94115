"""Azure Table Storage: one row for each key, under the service's own ETag."""

import json
import re
import urllib.parse
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import datetime
from typing import Any

from azure.core import MatchConditions
from azure.core.credentials import AccessToken, AzureNamedKeyCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import HttpResponseError, ResourceExistsError
from azure.data.tables import UpdateMode
from azure.data.tables.aio import TableClient

from statecar.errors import BadRequest, Conflict, Misconfigured
from statecar.stores._shared import azure
from statecar.stores.base import Driver, KeyPage, Read, Record, Write
from statecar.stores.drivers.tablestorage import TableSettings, layout

_TITLE = "Azure Table Storage"
_LARGEST_PAGE = 1000
_NO_TABLE = "the table does not exist: create it, or check tableName"
_ABSENT = ("ResourceNotFound", "EntityNotFound")
_ETAG_FAILED = (*_ABSENT, "UpdateConditionNotSatisfied", "ConditionNotMet")


class _Entra:
    """Translates a failure to sign in at once. The client would take Entra ID's reply for the table's."""

    def __init__(self, credential: AsyncTokenCredential) -> None:
        self._credential = credential

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        with azure.translated(_TITLE, writes=False):
            return await self._credential.get_token(*scopes, **options)


class TableDriver(Driver[TableSettings]):
    reads_is_json = False

    def __init__(self, settings: TableSettings) -> None:
        super().__init__(settings)
        self._stack = AsyncExitStack()
        self._rows = layout.Rows(settings.on_cosmos)

    async def open(self) -> None:
        settings = self.settings
        credential: Any = (
            AzureNamedKeyCredential(settings.account, settings.key)
            if settings.key
            else _Entra(await azure.entra_credential(settings, self._stack))
        )
        self._table = TableClient(
            settings.url,
            settings.table,
            credential=credential,
            transport=await azure.transport(self._stack),
            retry_total=0,
        )
        try:
            # Unlike a read of one row, a listing tells a missing table from a missing row on every service.
            await self._list("PartitionKey eq '||ping'", None, 1)
        except Misconfigured as error:
            if settings.leave_table or str(error) != _NO_TABLE:
                raise
            with _translated(), suppress(ResourceExistsError):
                await self._table.create_table()

    async def close(self) -> None:
        await self._stack.aclose()

    async def ping(self) -> None:
        await self.get("||||ping", Read())

    async def get(self, key: str, read: Read) -> Record | None:
        row = self._rows.of(key)
        with _translated():
            entity = await self._table.get_entity(row["PartitionKey"], row["RowKey"])
            return Record(layout.from_properties(entity), _shown(entity.metadata["etag"]))
        return None

    async def save(self, write: Write, value: bytes) -> str:
        entity = {**self._rows.of(write.key), **layout.to_properties(value)}
        with _translated(write):
            if write.create_only:
                reply = await self._table.create_entity(entity, response_preference="return-no-content")
            elif write.etag is None:
                reply = await self._table.upsert_entity(entity, UpdateMode.REPLACE)
            else:
                reply = await self._table.update_entity(entity, UpdateMode.REPLACE, **_condition(write))
        return _shown(reply["etag"])

    async def delete(self, write: Write) -> None:
        replies: list[Any] = []
        with _translated(write):
            await self._table.delete_entity(
                self._rows.of(write.key), raw_response_hook=replies.append, **_condition(write)
            )
            if (reply := replies[-1].http_response).status_code == 404:  # the client calls that a success
                raise HttpResponseError(response=reply)

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        filters = self._rows.filters(prefix)
        parts = re.fullmatch(r"([01]):([!-9;-~]*):([!-9;-~]*)", cursor or "0::")
        if not parts or (number := int(parts[1])) >= len(filters):
            raise BadRequest("the token is malformed")
        partition, row = map(urllib.parse.unquote, parts.group(2, 3))
        position = {"PartitionKey": partition, "RowKey": row or None} if partition or row else None
        keys, position = await self._list(filters[number], position, min(limit, _LARGEST_PAGE))
        if position:
            marks = (urllib.parse.quote(position[name] or "") for name in ("PartitionKey", "RowKey"))
            cursor = ":".join((str(number), *marks))
        else:
            cursor = f"{number + 1}::" if number + 1 < len(filters) else None
        return KeyPage([key for key in keys if key.startswith(prefix)], cursor)

    def check(self, write: Write) -> None:
        self._rows.of(write.key)

    async def _list(self, condition: str, position: Any, limit: int) -> tuple[list[str], Any]:
        found = self._table.query_entities(condition, select="PartitionKey,RowKey", results_per_page=limit)
        pages: Any = found.by_page(position)
        with _translated():
            keys = [self._rows.key(entity) async for entity in await anext(pages)]
            return list(filter(None, keys)), pages.continuation_token
        raise Misconfigured(_NO_TABLE)  # Cosmos DB has one code for anything that is missing


@contextmanager
def _translated(write: Write | None = None) -> Iterator[None]:
    """Also swallows the absence of a row, where a read or a plain delete met it."""
    with azure.translated(_TITLE, writes=write is not None):
        try:
            yield
        except HttpResponseError as error:
            code = _error_code(error)
            if code == "TableNotFound":
                raise Misconfigured(_NO_TABLE) from None
            if write and (code in _ETAG_FAILED if write.etag else code == "EntityAlreadyExists"):
                raise Conflict(write.key) from None
            if code not in _ABSENT:
                raise
            if write and write.value is not None:
                raise Misconfigured(_NO_TABLE) from None


def _error_code(error: HttpResponseError) -> str | None:
    """The client decodes it for only some calls."""
    reply: Any = error.response
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return str(reply.headers.get("x-ms-error-code") or json.loads(reply.text())["odata.error"]["code"])
    return None


def _shown(etag: str | None) -> str:
    """The time in the service's ETag, whose quotes ours cannot have."""
    if not (match := re.fullmatch(r"""W/"datetime'([^'"]+)'\"""", etag or "")):
        raise ValueError("the service's ETag has an unknown form")
    return urllib.parse.unquote(match[1])


def _condition(write: Write) -> dict[str, Any]:
    if write.etag is None:
        return {}
    with suppress(ValueError):
        time = _shown(write.etag) if write.etag.startswith("W/") else write.etag  # as read through Dapr
        if re.fullmatch(r"[0-9-]{10}T[0-9:]{8}(\.[0-9]{1,7})?Z", time) and datetime.fromisoformat(time):
            etag = f"W/\"datetime'{urllib.parse.quote(time)}'\""
            return {"etag": etag, "match_condition": MatchConditions.IfNotModified}
    raise Conflict(write.key)
