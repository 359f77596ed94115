"""Redis as one server, behind Sentinel, or as a Cluster."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from itertools import takewhile
from typing import TYPE_CHECKING, Self

from statecar.errors import Conflict, OutcomeUnknown, StateError, Unavailable
from statecar.stores.base import Candidates, Driver, KeyPage, Read, Record, Shard, Write
from statecar.stores.drivers.redis import cluster_scanning, reading, risks, scanning, script, tokens, tracking
from statecar.stores.drivers.redis.cluster import Cluster, hash_tag_for
from statecar.stores.drivers.redis.connect import Dialer
from statecar.stores.drivers.redis.node import MOST_UNSIZED_READS, Node
from statecar.stores.drivers.redis.quorum import Quorum
from statecar.stores.drivers.redis.read_queue import (
    RECENTLY_SMALL_VALUES,
    SMALL_BYTES,
    UNMEASURED_VALUES,
    get_commands,
)
from statecar.stores.drivers.redis.replies import CrossSlot, ForeignKey
from statecar.stores.drivers.redis.sentinel import Sentinel
from statecar.stores.drivers.redis.settings import RedisSettings
from statecar.stores.drivers.redis.single import Single
from statecar.stores.drivers.redis.topology import Topology
from statecar.stores.query import Index, IndexStep, KeyRange, Selection
from statecar.stores.risk import Risk

if TYPE_CHECKING:
    from statecar.stores.drivers.redis.indexes.keeper import Keeper

_MOST_KEYS_REMEMBERED = 16384


class RedisDriver(Driver[RedisSettings]):
    call_timeout = None
    reads_is_json = False
    bounds_reads = True
    keeps_etags = True

    def __init__(self, settings: RedisSettings) -> None:
        super().__init__(settings)
        self._dialer = Dialer(settings, settings.tls_context() if settings.tls else None)
        kind = Sentinel if settings.failover else Cluster if settings.cluster else Single
        self._topology: Topology = kind(self._dialer, Quorum(settings.strong_replicas))
        self._cleanup = AsyncExitStack()
        self._indexes: Keeper | None = None
        self._recently_small: set[int] = set()
        """Hashes of keys whose values were small when read since the last ping. A read takes one out."""

    def inherit(self, previous: Self) -> None:
        if previous._indexes:
            previous._indexes.successor = self._keeper()

    def inherit_quorum(self, previous: Self) -> None:
        self._topology.quorum.most_replicas_seen = previous._topology.quorum.most_replicas_seen

    async def open(self) -> None:
        if self.settings.entra_id or self.settings.aws_iam:
            self._dialer.tokens = await asyncio.to_thread(tokens.provider_for, self.settings)
            await self._dialer.tokens.open(self._cleanup)
        await self._topology.open()

    async def close(self) -> None:
        try:
            if self._indexes:
                await self._indexes.close()
        finally:
            self._topology.close()
            await self._cleanup.aclose()

    async def ping(self) -> None:
        self._recently_small.clear()
        await self._topology.ping()

    async def get(self, key: str, read: Read) -> Record | None:
        node = self._topology.only_node or await self._topology.node_for(key, read.strong)
        small, mark, allowed = self._recently_small, hash(key), UNMEASURED_VALUES
        if mark in small:
            small.remove(mark)
            allowed = RECENTLY_SMALL_VALUES
        try:
            try:
                if pipe := node.pipe_with_room(allowed):
                    record = reading.record(*await pipe.send(get_commands(key), 2, 1))
                else:
                    record = reading.record(*(await node.queue.read((key,)))[key])
                if (record is None or len(record.value) <= SMALL_BYTES) and len(
                    small
                ) < _MOST_KEYS_REMEMBERED:
                    small.add(mark)
            except ForeignKey:
                record = await reading.get_any_type(node, key, False)
        except Unavailable as error:
            record = await self._topology.recover(
                error, node, key, lambda node, asking: reading.get_any_type(node, key, asking)
            )
        if read.strong:
            await self._topology.confirm(node)
        return record

    async def risks(self) -> Sequence[Risk]:
        return await risks.risks_of(await self._topology.primaries())

    async def get_shared(self, key: str) -> Record | None:
        """Every read goes where writes go. A strong one would need most sentinels too."""
        return await self.get(key, Read())

    async def get_many(self, keys: Sequence[str], read: Read) -> reading.Results:
        groups = await self._topology.group(keys, read.strong) if keys else {}
        if len(groups) == 1:
            return await self._get_group(*groups.popitem(), read)
        found: dict[str, Record | StateError | None] = {}
        results = await asyncio.gather(*(self._get_group(*group, read) for group in groups.items()))
        for asked, answered in zip(groups.values(), results, strict=True):
            found.update(zip(asked, answered, strict=False))
        return [found[key] for key in takewhile(found.__contains__, keys)]

    def save(self, write: Write, value: bytes) -> Coroutine[None, None, str]:
        if len(value) > SMALL_BYTES:
            self._recently_small.clear()
        return self._write((write,), write.strong)

    async def delete(self, write: Write) -> None:
        await self._write((write,), write.strong)

    async def transact(self, writes: Sequence[Write]) -> None:
        self._topology.check_transaction(writes)
        if self._recently_small and _size(writes) > SMALL_BYTES:
            self._recently_small.clear()
        await self._write(writes, any(write.strong for write in writes))

    def shard_of(self, write: Write) -> Shard | None:
        return Shard(hash_tag_for(write.key)) if isinstance(self._topology, Cluster) else None

    async def confirm_writes(self, prefix: str) -> None:
        if not isinstance(self._topology, Cluster):
            await super().confirm_writes(prefix)
            return
        # Redirects are not followed: they would confirm another shard.
        fences = await self._topology.key_on_each_primary(prefix + "||statecar-fence")
        await asyncio.gather(
            *(
                self._write_strongly(node, [Write(key, None)], False, script.UNINDEXED)
                for node, key in fences.items()
            )
        )

    async def scan(self, prefix: str, cursor: str | None, limit: int, strong: bool) -> KeyPage:
        if isinstance(self._topology, Cluster):
            return await cluster_scanning.scan(self._topology, prefix, cursor, limit)
        return await scanning.scan(self._topology, prefix, cursor, limit, strong)

    async def scan_range(self, keys: KeyRange, limit: int, strong: bool) -> KeyPage:
        return await self._keeper().scan_range(keys, limit, strong)

    async def select(self, selection: Selection, cursor: str | None) -> Candidates | None:
        return await self._keeper().select(selection, cursor, self.get_many) if selection.indexes else None

    def keep_indexes(self, root: str, indexes: Sequence[Index]) -> None:
        if indexes or self._indexes:
            self._keeper().keep(root, indexes)

    async def build_index(self, index: Index, cursor: str | None) -> IndexStep:
        return await self._keeper().build(index, cursor)

    async def check_index(self, index: Index) -> None:
        await self._keeper().check(index)

    async def drop_index(self, index: Index, cursor: str | None) -> IndexStep:
        return await self._keeper().drop(index)

    async def changes(self, prefix: str, notify: tracking.Notify) -> None:
        def notify_of_state(key: str | None) -> None:
            if key is None or not scanning.holds_an_index(key):
                notify(key)

        await tracking.report_changes(self._topology, self._dialer, prefix, notify_of_state)

    def _keeper(self) -> "Keeper":
        if self._indexes is None:
            # A sidecar with no index starts without this code.
            from statecar.stores.drivers.redis.indexes.keeper import Keeper

            self._indexes = Keeper(self._topology, self._dialer)
        return self._indexes

    async def _get_group(self, node: Node, keys: Sequence[str], read: Read) -> reading.Results:
        async def get_alone(position: int) -> None:
            try:
                results[position] = await self.get(keys[position], read)
            except ForeignKey as error:
                results[position] = error

        try:
            results = await reading.get_many(node, keys, read.max_bytes)
        except Unavailable as error:
            results = await self._topology.recover(
                error, node, keys[0], lambda node, _asking: reading.get_many(node, keys, read.max_bytes)
            )
        if read.strong:
            await self._topology.confirm(node)
        failed = [at for at, result in enumerate(results) if isinstance(result, StateError)]
        for start in range(0, len(failed), MOST_UNSIZED_READS):
            if start and read.max_bytes is not None:
                done = results[: failed[start]]
                if reading.value_bytes(done) >= read.max_bytes:
                    return done
            await asyncio.gather(*map(get_alone, failed[start : start + MOST_UNSIZED_READS]))
        return results

    async def _write(self, writes: Sequence[Write], strong: bool, packer: script.Packer | None = None) -> str:
        run = self._write_strongly if strong else script.run
        key = writes[0].key
        node = self._topology.only_node or await self._topology.node_for(key, True)
        packer = packer or (self._indexes.packer_for(writes) if self._indexes else script.UNINDEXED)
        try:
            return await run(node, writes, False, packer)
        except CrossSlot:
            if packer is script.UNINDEXED:
                raise
            # A Cluster that passes for one server. No index can be built there, and writes must go on.
            return await run(node, writes, False, script.UNINDEXED)
        except Unavailable as error:
            return await self._topology.recover(
                error, node, key, lambda node, asking: run(node, writes, asking, packer)
            )

    async def _write_strongly(
        self, node: Node, writes: Sequence[Write], asking: bool, packer: script.Packer
    ) -> str:
        need, quorum = await self._topology.replicas_needed(node), self._topology.quorum
        try:
            if need.replicas:
                async with node.pool.pipe(_size(writes)) as pipe:
                    await quorum.check_wait(node, pipe, need)
                    version = await script.run(pipe, writes, asking, packer, replicated=True)
                    await quorum.wait(node, pipe, need.replicas)
            else:
                version = await script.run(node, writes, asking, packer)
        except Conflict:
            await self._topology.confirm(node)
            raise
        try:
            await self._topology.confirm(node)
        except StateError as error:
            raise OutcomeUnknown(f"the primary took the write, but {error}") from None
        return version


def _size(writes: Sequence[Write]) -> int:
    return sum(len(write.value or b"") for write in writes)
