"""Imports a JSON Lines file into a store."""

import contextlib
import io
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from statecar.state.encryption import Cipher
from statecar.transfer.delivery import WriteMode, deliver
from statecar.transfer.endpoint import Endpoint
from statecar.transfer.entries import Entry, Name, TransferError
from statecar.transfer.extras import Extras, settle_extras
from statecar.transfer.lines import Coverage, read_entries
from statecar.transfer.progress import Progress, Tally, work_through
from statecar.transfer.seen import Seen, checksum
from statecar.transfer.walk import Actors, Walk

_BATCH_KEYS = 256
_BATCH_BYTES = 4 * 2**20


@dataclass(frozen=True)
class CheckedFile:
    file: io.BufferedIOBase
    label: str
    cipher: Cipher | None
    prefix: str
    keys: int
    kinds: set[str]
    lasting: Seen
    """The names of the keys that have not expired."""
    covered: list[Coverage | None]


@contextlib.contextmanager
def checked(path: Path | None, cipher: Cipher | None, prefix: str) -> Iterator[CheckedFile]:
    """Reads all of the file, or of stdin, so that a fault on its last line leaves the store untouched."""
    with contextlib.ExitStack() as stack:
        label = str(path or "stdin")
        file: io.BufferedIOBase = stack.enter_context(open(path or sys.stdin.fileno(), "rb"))
        if not file.seekable():
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        keys, kinds, covered = 0, set[str](), list[Coverage | None]()
        lasting = stack.enter_context(contextlib.closing(Seen()))
        with contextlib.closing(Seen()) as seen:
            for line, entry in read_entries(file, label, cipher, covered):
                own = checksum(entry)
                if (earlier := seen.add(entry.name, line, own)) and earlier[1] != own:
                    raise TransferError(
                        f"{label}:{line}: {entry.name} is also on line {earlier[0]}, and differs: remove one"
                    )
                if entry.name.is_under(prefix):
                    keys += 1
                    kinds.add(entry.name.kind)
                    if not entry.has_expired():
                        lasting.add(entry.name.without_partition())
        yield CheckedFile(file, label, cipher, prefix, keys, kinds, lasting, covered)


async def import_file(source: CheckedFile, target: Endpoint, progress: Progress, mode: WriteMode) -> None:
    async def batches() -> AsyncIterator[list[Entry]]:
        batch: list[Entry] = []
        size = 0
        for _, entry in read_entries(source.file, source.label, source.cipher):
            if not entry.name.is_under(source.prefix):
                continue
            batch.append(entry)
            size += len(entry.value)
            if len(batch) >= _BATCH_KEYS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    async def import_batch(entries: list[Entry]) -> Tally:
        tally = Tally()
        await deliver(target, entries, tally, mode)
        return tally

    await work_through(batches(), import_batch, progress)


def prunable(source: CheckedFile, target: Endpoint) -> Walk:
    """The part of the store of which the file is known to have every key."""
    if len(source.covered) != 1 or not (covers := source.covered[0]):
        raise TransferError(
            f"--prune needs one whole export with a checksum, and {source.label} was edited, joined, "
            "or written by an earlier version: import it without --prune"
        )
    if covers.skipped:
        raise TransferError(f"--prune would delete the unreadable keys that {source.label} left out")
    shorter, longer = sorted((covers.prefix, source.prefix), key=len)
    if not longer.startswith(shorter):
        raise TransferError(f"{source.label} was exported with another --prefix")
    has_actors = covers.actors and target.plan.common.actor_store
    return Walk(target, longer, Actors.TAKE if has_actors else Actors.SKIP)


async def prune(source: CheckedFile, walk: Walk, progress: Progress, *, allow_empty: bool) -> None:
    def is_absent(name: Name) -> bool:
        return name.without_partition() not in source.lasting

    async for names in walk.names():
        if not allow_empty and (kinds := {name.kind for name in names} - source.kinds):
            raise TransferError(
                f"the store has {kinds.pop()}, and {source.label} has none: check that it is the right file, "
                "or prune anyway with --allow-empty"
            )
    await settle_extras(walk, is_absent, None, progress, Extras.DELETE)
