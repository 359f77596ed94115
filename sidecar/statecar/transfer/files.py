"""Writes a private file that gets its name only once it is whole."""

import contextlib
import fcntl
import io
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from statecar.transfer import lines
from statecar.transfer.entries import TransferError


@contextlib.contextmanager
def draft_of(path: Path, *, overwrite: bool) -> Iterator[io.BufferedRandom]:
    _check_replaceable(path, overwrite)
    partial = path.with_name(path.name + ".partial")
    with _partial_file(partial) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        _check_replaceable(path, overwrite)
        partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def refuse_to_lose_a_kind(path: Path, kinds: Collection[str]) -> None:
    if lost := lines.other_kind(path, kinds):
        raise TransferError(
            f"{path} has {lost}, and this export has none: check --app-id and the Component, "
            "or replace it anyway with --allow-empty"
        )


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise TransferError(f"{path} is not a plain file: name one, or - for stdout")
    if path.exists() and not overwrite:
        raise TransferError(f"{path} exists; --overwrite replaces it")


@contextlib.contextmanager
def _partial_file(path: Path) -> Iterator[io.BufferedRandom]:
    """Opens and locks a file that only its owner can read, and removes it on a failure.

    What a killed export left in it may be out of date, so it is emptied.
    """

    def opener(name: str, _flags: int) -> int:
        return os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    with open(path, "r+b", opener=opener) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TransferError(f"another export is writing {path}") from None
        status = os.fstat(file.fileno())
        if not os.path.samestat(status, path.lstat()):  # another export renamed it before we locked
            raise TransferError(f"another export is writing {path}")
        if (
            status.st_uid != os.geteuid()
            or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
            or status.st_nlink != 1
        ):
            raise TransferError(f"others could read {path}: remove it, or export to another folder")
        try:
            file.truncate(0)
            yield file
        except BaseException:
            path.unlink(missing_ok=True)
            raise
