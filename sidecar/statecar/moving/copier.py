"""Writes the source's present state of some keys to the target, so that no former mover can undo it."""

import math
import time
from collections.abc import Awaitable, Collection, Iterator, Sequence

import msgspec

from statecar.errors import BadRequest, Conflict, StateError, Unavailable
from statecar.moving.fence import Fence, fence_key
from statecar.moving.sides import Side, by_space, cannot_move, in_batches, space_of, split
from statecar.moving.unfenced import UnfencedWriter
from statecar.state.changes import Change
from statecar.state.election import Deposed
from statecar.state.keys import OUTBOX, Space
from statecar.state.move_journal import Name
from statecar.state.placeholders import Doubts
from statecar.state.plan import MAX_TTL
from statecar.state.reads import Result
from statecar.state.store import Store, Write

_TRANSACTION_BYTES = 400_000
"""Under the smallest limit that a database puts on one request."""
_MOST_TRIES = 5
_NO_EXPIRY = {"ttlInSeconds": "-1"}  # and not the target's default

Version = str | int | None
"""Differs once a key of the source has been written."""


class Copier:
    def __init__(self, source: Side, target: Side, spaces: Collection[Space]) -> None:
        self.fence = Fence()
        self.is_fenced = False
        """Whether the target has transactions across keys."""
        self._source, self._store = source, target.store
        self._spaces = spaces
        self._key = fence_key(target.store)
        self._etag: str | None = None
        self._unfenced = UnfencedWriter(target, self)

    @property
    def keeps_etags(self) -> bool:
        """An unfenced write is guarded by the target's ETag, which must then never come back."""
        return self.is_fenced and self._store.keeps_etags

    def covers(self, name: Name) -> bool:
        """A journal also lists keys that the source and the target share, which must be left alone."""
        return space_of(name) in self._spaces

    async def read_fence(self) -> None:
        """Before the mover names itself in the source's record, so that it cannot rob a later mover."""
        self.fence, self._etag = await self._key.read_with_etag()

    async def take_fence(self, move: str, mover: str) -> None:
        writes = self.fence.writes if self.fence.move == move else 0
        self.fence = Fence(move, mover, writes, doubts=self.fence.doubts)
        if self.fence.doubts:
            self._store.hide_placeholders(self.fence.doubts)
        self.is_fenced = self._store.plan.capabilities.transactions
        if self.is_fenced:
            try:
                prefix = self._store.plan.prefix
                others = (self._store.shared_key(prefix, f"move-fence-{n}", Fence()) for n in range(3))
                return await self.pass_fence([key.as_write(Fence(), None) for key in others])
            except BadRequest:  # its transactions stay within one shard
                self.is_fenced = False
        return await self.pass_fence()

    async def pass_fence(self, writes: Sequence[Write] = ()) -> None:
        """Raises unless this mover still has the target, and then `writes` have not been made."""
        fence = msgspec.structs.replace(
            self.fence, writes=self.fence.writes + 1, keeps_etags=self.keeps_etags
        )
        swap = self._key.as_write(fence, self._etag, strong=True)

        def send(store: Store) -> Awaitable[object]:
            return store.transact_prepared([swap, *writes]) if writes else store.write(swap)

        try:
            await self._store.run(send, writes=True)
        except Conflict:
            raise Unavailable("the target's fence has changed") from None
        self.fence = fence
        await self.check_fence()

    async def record_doubts(self, doubts: Doubts) -> None:
        """Passes the fence."""
        self.fence = msgspec.structs.replace(self.fence, doubts=doubts)
        await self.pass_fence()

    async def copy(self, names: Sequence[Name]) -> dict[Name, Version]:
        """Writes even what looks the same, as its ETag must change with the source's."""
        versions: dict[Name, Version] = {}
        names = by_space(filter(self.covers, names))
        for name in names if self._store.plan.capabilities.max_key_bytes else ():
            try:
                space, key = split(name)
                self._store.stored_key(key, space)
            except BadRequest as error:  # the target cannot even be asked for it
                if found := (await self._source.read_some([name], as_stored=True))[0]:
                    raise cannot_move(name, error) from None
                versions[name] = version_of(found)
        names = [name for name in names if name not in versions]
        await (self._copy_in_transactions if self.is_fenced else self._copy_each)(names, versions)
        return versions

    async def _copy_in_transactions(self, names: Sequence[Name], versions: dict[Name, Version]) -> None:
        async for batch in in_batches(names, self._prepare_some):
            # With no partitions in the target, two names may be one key there.
            by_key = {write.key: (name, write) for name, (write, _) in batch}
            for group in self._groups(list(by_key.values())):
                await self._write_group(group)
            versions.update((name, version) for name, (_, version) in batch)

    async def _prepare_some(self, names: Sequence[Name]) -> list[tuple[Write, Version]]:
        results = zip(names, await self._source.read_some(names), strict=False)
        return [(self._prepare(name, found), version_of(found)) for name, found in results]

    async def _write_group(self, group: Sequence[tuple[Name, Write]]) -> None:
        try:
            await self.pass_fence([write for _, write in group])
        except BadRequest as error:
            if len(group) == 1:
                raise cannot_move(group[0][0], error) from None
            await self._write_group(group[: len(group) // 2])
            await self._write_group(group[len(group) // 2 :])

    def _groups(self, writes: Sequence[tuple[Name, Write]]) -> Iterator[Sequence[tuple[Name, Write]]]:
        most = (self._store.plan.capabilities.max_operations or math.inf) - 1
        start = size = 0
        for end, (_, write) in enumerate(writes):
            weight = len(write.key) + len(write.value or b"")
            if end > start and (end - start >= most or size + weight > _TRANSACTION_BYTES):
                yield writes[start:end]
                start, size = end, 0
            size += weight
        yield writes[start:]

    async def _copy_each(self, names: Sequence[Name], versions: dict[Name, Version]) -> None:
        """Only the keys that changed are tried again: among many that expire, one always would."""
        for _ in range(_MOST_TRIES):
            changed: list[Name] = []
            async for batch in self._source.read(names):
                writes = [(name, self._prepare(name, found)) for name, found in batch]
                changed += await self._unfenced.write(writes)
                versions.update((name, version_of(found)) for name, found in batch)
            if not (names := changed):
                return
        raise Unavailable("a key of the target changed each time that it was copied")

    async def check_fence(self) -> None:
        found, etag = await self._key.read_with_etag()
        if found != self.fence:
            raise Deposed("the target's fence has changed")
        self._etag = etag

    def _prepare(self, name: Name, found: Result) -> Write:
        if isinstance(found, StateError):
            raise cannot_move(name, found)
        space, key = split(name)
        metadata = _NO_EXPIRY if self._store.plan.common.default_ttl else {}
        if found and found.expires_at:  # rounded up, so that the copy never expires first
            metadata = {"ttlInSeconds": str(min(max(math.ceil(found.expires_at - time.time()), 1), MAX_TTL))}
        if name[1]:
            metadata = metadata | {"partitionKey": name[1]}
        try:
            change = Change(key, found.value if found else None, metadata=metadata)
            write = self._store.prepare(change, space, as_stored=space is OUTBOX)
        except BadRequest as error:
            raise cannot_move(name, error) from None
        write.strong = self._store.plan.capabilities.strong
        if found and self.keeps_etags:
            write.new_etag = found.etag
        return write


def version_of(found: Result) -> Version:
    if isinstance(found, StateError):
        raise found
    return (found.etag or hash(found.value)) if found else None
