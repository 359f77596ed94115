"""A database in memory that several sidecars share, and whose indexes only its writers keep."""

import asyncio
import dataclasses

from statecar.stores import catalog
from statecar.stores.base import Candidates
from statecar.stores.documents import document, follower, rank
from statecar.stores.drivers import memory
from statecar.stores.drivers.memory.driver import MemoryDriver
from statecar.stores.query import Among, IndexStep

STEP_KEYS = 10


class Database:
    def __init__(self, monkeypatch):
        self.data = MemoryDriver(memory.MemorySettings())
        self.entries = {}
        """For each index, the rank of each key's value at its first path."""
        self.steps = []
        self.before_step = self.before_save = lambda *_: asyncio.sleep(0)
        (spec,) = memory.SPECS
        can = dataclasses.replace(spec.capabilities, indexes=True, in_process=False)
        spec = dataclasses.replace(spec, driver=f"{__name__}:IndexedDriver", capabilities=can)
        monkeypatch.setattr(catalog, "find", lambda *_: spec)
        monkeypatch.setattr(IndexedDriver, "database", self)


class IndexedDriver(MemoryDriver):
    database = None

    def __init__(self, settings):
        super().__init__(settings)
        self._records, self._expiries = self.database.data._records, self.database.data._expiries
        self.kept = ()

    async def close(self):
        pass

    def keep_indexes(self, root, indexes):
        self.kept = indexes

    async def save(self, write, value):
        kept = self.kept
        await self.database.before_save(write)
        etag = await super().save(write, value)
        for index in kept:
            self._mend(index, write.key)
        return etag

    async def reindex(self, root, keys):
        for index in self.kept:
            for key in keys:
                self._mend(index, key)

    async def build_index(self, index, cursor):
        await self.database.before_step(self, cursor)
        self.database.steps.append(cursor)
        page = await self.scan(index.root, cursor, STEP_KEYS, False)
        return IndexStep(page.cursor, len(page.keys), sum(self._mend(index, key) for key in page.keys))

    async def drop_index(self, index, cursor):
        self.database.entries.pop(index, None)
        return IndexStep(None)

    async def select(self, selection, cursor):
        for index in selection.indexes:
            for part in selection.filter.parts:
                if isinstance(part, Among) and part.path == index.paths[0]:
                    entries, wanted = self.database.entries.get(index, {}), set(map(rank, part.values))
                    keys = [key for key in entries if entries[key] in wanted and key in self._records]
                    return Candidates(loose=[(key, self._records[key]) for key in keys])
        return None

    def _mend(self, index, key):
        if "||" in key.removeprefix(index.root):
            return False
        entries = self.database.entries.setdefault(index, {})
        before = entries.get(key)
        entries[key] = rank(follower(index.paths[0], "path")(document(self._records[key].value)))
        return entries[key] != before
