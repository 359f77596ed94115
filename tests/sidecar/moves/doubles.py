"""Ways to stop a driver at an exact step, or to weaken it."""

import asyncio
import dataclasses

from statecar.stores import catalog


class Freeze:
    """Stops each call of one driver before it is sent, from the first that writes the key."""

    def __init__(self, driver, key=None):
        self.began, self.thawed = asyncio.Event(), asyncio.Event()
        self.late_write = None
        self._key = key
        for name in ("get", "get_many", "get_shared", "save", "delete", "transact", "scan"):
            setattr(driver, name, self._stopping(name, getattr(driver, name)))

    def _stopping(self, name, call):
        async def stopping(first, *others):
            writes = first if name == "transact" else [first] if name in ("save", "delete") else []
            if not self.began.is_set() and any(write.key == self._key for write in writes):
                self.late_write = lambda: call(first, *others)
                self.began.set()
            if self.began.is_set():
                await self.thawed.wait()
            return await call(first, *others)

        return stopping


def take_transactions_from_sqlite(monkeypatch):
    find = catalog.find

    def without_transactions(store_type, version):
        spec = find(store_type, version)
        capabilities = dataclasses.replace(spec.capabilities, transactions=False)
        return dataclasses.replace(spec, capabilities=capabilities) if spec.title == "SQLite" else spec

    monkeypatch.setattr(catalog, "find", without_transactions)
