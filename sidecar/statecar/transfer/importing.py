"""From a JSON Lines file to a store."""

import contextlib
import io
import itertools
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from statecar.transfer.delivery import deliver
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Entry, TransferError
from statecar.transfer.lines import read_entries
from statecar.transfer.progress import Checkpoint, Progress, Tally, work_through
from statecar.transfer.seen import Seen, checksum
from statecar.transfer.walk import Position

_BATCH_KEYS = 256
_BATCH_BYTES = 4 * 2**20


@dataclass(frozen=True)
class CheckedFile:
    file: io.BufferedIOBase
    label: str
    keys: int
    checksum: int


@contextlib.contextmanager
def checked(path: Path | None) -> Iterator[CheckedFile]:
    """Reads all of the file, or of stdin, so that a fault on its last line leaves the store untouched."""
    with contextlib.ExitStack() as stack:
        label = str(path or "stdin")
        file: io.BufferedIOBase = stack.enter_context(open(path or sys.stdin.fileno(), "rb"))
        if not file.seekable():
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        keys = total = 0
        with contextlib.closing(Seen()) as seen:
            for line, entry in read_entries(file, label):
                own = checksum(entry)
                if (earlier := seen.add(entry, line, own)) and earlier[1] != own:
                    raise TransferError(
                        f"{label}:{line}: {entry.name} is also on line {earlier[0]}, and differs: remove one"
                    )
                keys += 1
                total += own * keys
        yield CheckedFile(file, label, keys, total)


async def import_file(
    source: CheckedFile, target: Endpoint, progress: Progress, *, overwrite: bool, checkpoint: Path | None
) -> None:
    async def batches(start: Position) -> AsyncIterator[tuple[list[Entry], Position]]:
        batch: list[Entry] = []
        done, size = start.part, 0
        for _, entry in itertools.islice(read_entries(source.file, source.label), done, None):
            batch.append(entry)
            done, size = done + 1, size + len(entry.value)
            if len(batch) >= _BATCH_KEYS or size >= _BATCH_BYTES:
                yield batch, Position(done)
                batch, size = [], 0
        yield batch, Position(done)

    async def import_batch(entries: list[Entry]) -> Tally:
        tally = Tally()
        await deliver(target, entries, tally, overwrite=overwrite)
        return tally

    job = ("import", source.keys, source.checksum, target.identity, overwrite)
    await work_through(batches, import_batch, progress, Checkpoint(checkpoint, *job) if checkpoint else None)
