"""Write commands. The client never sends a bare command twice."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pymongo import ReadPreference
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection

from statecar.errors import Conflict, OutcomeUnknown, StateError, Unavailable
from statecar.stores._shared.coalesce import BatchRefused, encode_batch
from statecar.stores.base import Write
from statecar.stores.common import new_etag
from statecar.stores.drivers.mongodb import failures, statements

_COMMAND_BYTES = 2**19


class Writer:
    """Outside a transaction it has a write concern, and inside one a session."""

    def __init__(
        self,
        collection: AsyncCollection[dict[str, Any]],
        *,
        concern: Mapping[str, Any] | None = None,
        session: AsyncClientSession | None = None,
    ) -> None:
        self._collection = collection
        self._options = {"writeConcern": concern} if concern else {}
        self._session = session

    async def write_batch(self, writes: Sequence[Write]) -> Sequence[str | Exception]:
        """Plain saves, creates or plain deletes: one kind, with different keys."""
        if writes[0].value is None:
            reply = await self._run("delete", [statements.delete(write) for write in writes])
            return _results(reply, [""] * len(writes))
        if not writes[0].create_only:
            return _results(*await self._update(writes))
        # A reply says which statements inserted, but not which replaced an expired document.
        reply, etags = await self._update(writes, kept_if=statements.PRESENT)
        inserted = {upsert["index"] for upsert in reply.get("upserted", ())}
        return _results(reply, [etag if n in inserted else BatchRefused() for n, etag in enumerate(etags)])

    async def write_one(self, write: Write) -> str:
        if write.check_only:
            reply, etags = await self._run("update", statements.lock(write)), [""]
            applied = reply["n"]
        elif write.value is None and not write.create_only:
            reply, etags = await self._run("delete", [statements.delete(write)]), [""]
            applied = reply["n"] or write.etag is None
        else:
            exists = {"$and": [statements.PRESENT, statements.LIVE]}
            reply, etags = await self._update([write], kept_if=exists if write.create_only else None)
            applied = reply["nModified"] or reply.get("upserted")
        _raise_first(_results(reply, etags))
        if not applied:
            raise Conflict(write.key)
        return etags[0]

    async def write_all(self, writes: Sequence[Write]) -> None:
        """Only an insert can lock a key that is absent, so a delete without an ETag makes one first."""
        for write in writes:
            if write.etag is not None or write.create_only:
                await self.write_one(write)
        for chunk in _chunks([write for write in writes if write.etag is None and not write.create_only]):
            _raise_first(_results(*await self._update(chunk)))
        for chunk in _chunks([write for write in writes if write.etag is None and write.value is None]):
            _raise_first(await self.write_batch(chunk))

    async def _update(
        self, writes: Sequence[Write], kept_if: Any = None
    ) -> tuple[Mapping[str, Any], list[str]]:
        etags = [new_etag() for _ in writes]
        updates = await encode_batch(
            writes, lambda n: statements.update(writes[n], etags[n], kept_if=kept_if)
        )
        return await self._run("update", updates), etags

    async def _run(self, verb: str, parts: list[statements.Statement]) -> Mapping[str, Any]:
        command = {verb: self._collection.name, f"{verb}s": parts, "ordered": False, **self._options}
        with failures.translated(Unavailable if self._session else OutcomeUnknown):
            reply = await self._collection.database.command(
                command, read_preference=ReadPreference.PRIMARY, session=self._session
            )
        if shortfall := reply.get("writeConcernError"):
            raise OutcomeUnknown(f"too few MongoDB members confirmed the write: {shortfall.get('errmsg')}")
        return reply


def _results(reply: Mapping[str, Any], successes: Sequence[str | Exception]) -> list[str | Exception]:
    results = list(successes)
    for failure in reply.get("writeErrors", ()):
        results[failure["index"]] = failures.of_statement(failure)
    return results


def _raise_first(results: Sequence[str | Exception]) -> None:
    for result in results:
        if isinstance(result, StateError):
            raise result


def _chunks(writes: Sequence[Write]) -> Iterator[list[Write]]:
    chunk: list[Write] = []
    size = 0
    for write in writes:
        weight = len(write.key) + len(write.value or b"")
        if chunk and size + weight > _COMMAND_BYTES:
            yield chunk
            chunk, size = [], 0
        chunk.append(write)
        size += weight
    if chunk:
        yield chunk
