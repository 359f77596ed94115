"""From a store to a JSON Lines file, which gets its name only when it is whole and has been read back."""

import contextlib
import fcntl
import io
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from statecar.stores.base import Record
from statecar.transfer import lines
from statecar.transfer.entries import Entry, TransferError
from statecar.transfer.progress import Checkpoint, Outcome, Progress, Saved, Tally
from statecar.transfer.seen import Seen, checksum
from statecar.transfer.walk import Position, Walk

# Tonight's backup must not be finished with what last night's had read.
_RESUMABLE_SECONDS = 3600


class Export:
    def __init__(self, walk: Walk, progress: Progress, *, skip_unreadable: bool) -> None:
        self._walk, self._progress, self._skip_unreadable = walk, progress, skip_unreadable
        self._checksum = 0

    async def to_stdout(self) -> None:
        with contextlib.closing(Seen()) as seen:
            sys.stdout.buffer.write(lines.BEGIN)
            await self._write(sys.stdout.buffer, seen, Position(), lambda _position: None)
            sys.stdout.buffer.flush()

    async def to_file(self, path: Path, *, overwrite: bool) -> None:
        _check_replaceable(path, overwrite)
        partial = path.with_name(path.name + ".partial")
        job = ("export", self._walk.endpoint.identity, self._walk.prefix, self._skip_unreadable)
        checkpoint = Checkpoint(path.with_name(path.name + ".checkpoint"), *job)
        with _open_private(partial) as file, contextlib.closing(Seen()) as seen:

            def remember(position: Position) -> None:
                if checkpoint.is_due():
                    _sync(file)
                    counts = dict(self._progress.counts)
                    checkpoint.save(Saved(checkpoint.job, position, counts, file.tell(), self._checksum))

            await self._write(file, seen, self._resume(file, checkpoint, seen), remember)
            _sync(file)
            checkpoint.remove()
            self._progress.say("reading the file back")
            if sum(checksum(entry) for _, entry in lines.read_entries(file, str(partial))) != self._checksum:
                raise TransferError(f"{partial} does not read back as it was written")
            _check_replaceable(path, overwrite)
            partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def _resume(self, file: io.BufferedRandom, checkpoint: Checkpoint, seen: Seen) -> Position:
        status = os.fstat(file.fileno())
        is_recent = status.st_size and time.time() - status.st_mtime < _RESUMABLE_SECONDS
        if is_recent and 0 < (saved := checkpoint.load()).file_bytes <= status.st_size:
            file.truncate(saved.file_bytes)
            for line, entry in lines.read_entries(file, str(file.name), whole=False):
                seen.add(entry, line, 0)
            file.seek(saved.file_bytes)
            self._checksum = saved.file_checksum
            self._progress.resume(saved)
            return saved.position
        checkpoint.remove()
        file.truncate(0)
        file.write(lines.BEGIN)
        return Position()

    async def _write(
        self, file: BinaryIO, seen: Seen, start: Position, remember: Callable[[Position], None]
    ) -> None:
        source = self._walk.endpoint
        async for rows, position in self._walk.rows(source.read, start):
            tally = Tally()
            for name, found in rows:
                if isinstance(found, Record):
                    entry = Entry(name, found.value, found.expires_at)
                    if not (source.plan.capabilities.scan_repeats and seen.add(entry, 0, 0)):
                        file.write(lines.to_line(entry))
                        self._checksum += checksum(entry)
                        tally.counts[Outcome.WRITTEN] += 1
                elif self._skip_unreadable:
                    tally.problem(Outcome.FAILED, name, found)
                else:
                    raise TransferError(f"{name}: {found}; --skip-unreadable exports the other keys")
            self._progress.add(tally)
            if position:
                remember(position)
            await self._progress.keep_to_rate(len(rows))
        file.write(lines.end_mark(self._progress.counts[Outcome.WRITTEN]))


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise TransferError(f"{path} is not a plain file: name one, or - for stdout")
    if path.exists() and not overwrite:
        raise TransferError(f"{path} exists; --overwrite replaces it")


def _open_private(path: Path) -> io.BufferedRandom:
    def opener(name: str, _flags: int) -> int:
        return os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(open(path, "r+b", opener=opener))
        status = os.fstat(file.fileno())
        if (
            status.st_uid != os.geteuid()
            or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
            or status.st_nlink != 1
        ):
            raise TransferError(f"others could read {path}: remove it, or export to another folder")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TransferError(f"another export is writing {path}") from None
        on_failure.pop_all()
        return file


def _sync(file: io.BufferedRandom) -> None:
    file.flush()
    os.fsync(file.fileno())
