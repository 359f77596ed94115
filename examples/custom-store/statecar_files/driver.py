"""One file for each key. A lock on the folder makes each check and write one step, across processes."""

import asyncio
import fcntl
import hashlib
import os
import time
from pathlib import Path

import msgspec

from statecar.errors import Misconfigured, Unavailable
from statecar.stores.base import Driver, Read, Record, Write
from statecar.stores.common import check_condition, expiry, new_etag
from statecar_files import FilesSettings


class FilesDriver(Driver[FilesSettings]):
    async def open(self) -> None:
        try:
            await asyncio.to_thread(os.makedirs, self.settings.folder, 0o700, exist_ok=True)
        except OSError as error:
            raise Misconfigured(f"cannot create the folder: {error.strerror}") from None

    async def close(self) -> None:
        pass

    async def ping(self) -> None:
        if not await asyncio.to_thread(os.path.isdir, self.settings.folder):
            raise Unavailable("the folder is gone")

    async def get(self, key: str, read: Read) -> Record | None:
        return await asyncio.to_thread(self._read, key)

    async def save(self, write: Write, value: bytes) -> str:
        etag = new_etag()
        await asyncio.to_thread(self._replace, write, Record(value, etag, expiry(write)))
        return etag

    async def delete(self, write: Write) -> None:
        await asyncio.to_thread(self._replace, write, None)

    def _path(self, key: str) -> Path:
        """A key is the caller's text, and must never become a path."""
        return Path(self.settings.folder, hashlib.sha256(key.encode()).hexdigest())

    def _read(self, key: str) -> Record | None:
        try:
            record = msgspec.msgpack.decode(self._path(key).read_bytes(), type=Record)
        except FileNotFoundError:
            return None
        return None if record.expires_at and record.expires_at <= time.time() else record

    def _replace(self, write: Write, record: Record | None) -> None:
        path = self._path(write.key)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            current = self._read(write.key)
            check_condition(write, current is not None, current.etag if current else None)
            if record is None:
                path.unlink(missing_ok=True)
            else:
                with path.with_name("draft").open("wb") as draft:
                    draft.write(msgspec.msgpack.encode(record))
                    draft.flush()
                    os.fsync(draft.fileno())
                os.replace(draft.name, path)
            os.fsync(folder)
        finally:
            os.close(folder)
