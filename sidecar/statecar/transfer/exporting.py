"""Exports a store as JSON Lines, as it was at one moment."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from statecar.state.reads import Record
from statecar.transfer import files, lines
from statecar.transfer.entries import Entry, Name, TransferError
from statecar.transfer.progress import Outcome, Progress, Tally
from statecar.transfer.seen import Seen, checksum
from statecar.transfer.snapshot import snapshot_of
from statecar.transfer.walk import Actors, Walk


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    skip_unreadable: bool
    allow_empty: bool
    plain_text: bool
    of_one_moment: bool
    outside_writer: str


class Export:
    def __init__(self, walk: Walk, progress: Progress, options: ExportOptions) -> None:
        self._walk, self._progress, self._options = walk, progress, options
        plan = walk.endpoint.plan
        self._cipher = plan.cipher if plan.encrypts_writes and not options.plain_text else None
        self._entries_sum = self._lines_sum = self._versions_sum = 0
        self._kinds: set[str] = set()

    async def to_file(self, path: Path, *, overwrite: bool) -> None:
        with files.draft_of(path, overwrite=overwrite) as file:
            await self.to_stream(file)
            os.fsync(file.fileno())
            self._progress.say("reading the file back")
            label = f"{path}.partial"
            read_back = lines.read_entries(file, label, self._cipher)
            if sum(checksum(entry) for _, entry in read_back) != self._entries_sum:
                raise TransferError(f"{label} does not read back as it was written")
            if not self._options.allow_empty:
                files.refuse_to_lose_a_kind(path, self._kinds)

    async def to_stream(self, file: BinaryIO) -> None:
        walk, progress, options = self._walk, self._progress, self._options
        file.write(lines.BEGIN)
        if options.of_one_moment:
            async with snapshot_of(walk, progress, options.outside_writer) as snapshot:
                await self._write_all(snapshot or walk, file)
            if not snapshot:
                await self._read_again()
        else:
            await self._write_all(walk, file)
        await walk.endpoint.check_place()
        if not (progress.counts.total() or options.allow_empty):
            raise walk.found_nothing()
        if progress.counts[Outcome.FAILED] and not progress.counts[Outcome.WRITTEN]:
            raise TransferError("no value could be read, so nothing was exported")
        covers = lines.Coverage(walk.prefix, walk.actors is Actors.TAKE, progress.counts[Outcome.FAILED])
        file.write(lines.end_mark(progress.counts[Outcome.WRITTEN], self._lines_sum, covers))
        file.flush()

    async def _write_all(self, walk: Walk, file: BinaryIO) -> None:
        source, progress = walk.endpoint, self._progress
        with contextlib.closing(Seen()) as seen:
            async for rows in walk.rows(source.read):
                tally = Tally()
                for name, found in rows:
                    if isinstance(found, Record):
                        if not (source.plan.capabilities.scan_repeats and seen.add(name)):
                            self._write(file, Entry(name, found.value, found.expires_at))
                            self._versions_sum += _version(name, found)
                            tally.counts[Outcome.WRITTEN] += 1
                    elif self._options.skip_unreadable:
                        tally.problem(Outcome.FAILED, name, found)
                    else:
                        raise TransferError(f"{name}: {found}; --skip-unreadable exports the other keys")
                progress.add(tally)
                if walk is self._walk:
                    await progress.keep_to_rate(len(rows))

    async def _read_again(self) -> None:
        """Two equal readings show the store as it was between them."""
        versions_sum = 0
        with contextlib.closing(Seen()) as seen:
            async for rows in self._walk.rows(self._walk.endpoint.read):
                versions_sum += sum(
                    _version(name, found)
                    for name, found in rows
                    if isinstance(found, Record) and not seen.add(name)
                )
                await self._progress.keep_to_rate(len(rows))
        if versions_sum != self._versions_sum:
            raise TransferError(
                "keys changed while they were read, so the export would not be of one moment: remove what "
                "prevents a snapshot, stop the app's writes, or accept that with --no-snapshot"
            )

    def _write(self, file: BinaryIO, entry: Entry) -> None:
        file.write(line := lines.to_line(entry, self._cipher))
        self._lines_sum += lines.line_sum(line)
        self._entries_sum += checksum(entry)
        self._kinds.add(entry.name.kind)


def _version(name: Name, record: Record) -> int:
    described = msgspec.msgpack.encode((name, record.etag or record.value))
    return int.from_bytes(hashlib.blake2b(described, digest_size=16).digest())
