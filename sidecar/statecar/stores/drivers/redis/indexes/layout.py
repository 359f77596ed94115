"""Where an index lies in Redis, and the scripts that change it."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from statecar.stores.base import Write
from statecar.stores.documents import follower
from statecar.stores.drivers.redis import script
from statecar.stores.drivers.redis.indexes.columns import KEY_MARK, Followers, entries
from statecar.stores.drivers.redis.scanning import INDEX_MARK
from statecar.stores.query import Index

_DIGEST_LENGTH = 16  # as in entry.lua
_WORD = b"$%d\r\n%b\r\n"


def _source(name: str) -> bytes:
    return Path(__file__).with_name(name).read_bytes()


UPKEEP = script.Script(_source("entry.lua") + _source("upkeep.lua"))
_INDEXED_WRITE = script.Script(
    b"%blocal function write(KEYS)\n%bend\n%b"
    % (_source("entry.lua"), script.WRITE.source, _source("indexed_write.lua"))
)


@lru_cache(256)
def key_names(index: Index) -> tuple[str, str]:
    """Its entries, and its order."""
    stem = index.root + INDEX_MARK + index.name
    return f"{stem}-entries", f"{stem}-order"


@lru_cache(256)
def followers(index: Index) -> Followers:
    return [follower(path, "an index's path") for path in index.paths]


def is_own(root: str, key: str) -> bool:
    return key.startswith(root) and key != root and "||" not in key[len(root) :]


def field(root: str, key: str) -> bytes:
    """A key's name among the entries, and the end of its member."""
    return KEY_MARK + key[len(root) :].encode("utf-8", "surrogatepass")


def key_of(root: str, member: bytes) -> str:
    return root + member.rpartition(KEY_MARK)[2].decode()


class IndexedWrites(script.Packer):
    """Packs writes so that they change one root's indexes too. At least one must be of its own keys."""

    script = _INDEXED_WRITE

    def __init__(self, root: str, indexes: Sequence[Index]) -> None:
        self._root, self._indexes = root, len(indexes)
        self._followers = [followers(index) for index in indexes]
        self._keys = _words([name.encode() for index in indexes for name in key_names(index)])
        self._count = _words([b"%d" % len(indexes)])
        self._no_entries = _words([b""] * len(indexes))
        self._start_of_one = self._start(1)

    def pack(self, command: bytes, writes: Sequence[Write], replicated: bool) -> bytes:
        if len(writes) == 1:
            (write,) = writes
            key, value = write.key.encode(), write.value or b""
            return b"%b%b%b$%d\r\n%b\r\n%b%b$%d\r\n%b\r\n%b%b" % (
                self._start_of_one[0],
                command,
                self._start_of_one[1],
                len(key),
                key,
                self._keys,
                script.options(write, True, replicated),
                len(value),
                value,
                self._entries(write),
                self._count,
            )
        keys, arguments = script.keys_and_arguments(writes, replicated)
        arguments += (
            self._entries(write) if is_own(self._root, write.key) else _words([b""]) + self._no_entries
            for write in writes
        )
        word_count, key_count = self._start(len(writes))
        return b"".join([word_count, command, key_count, *keys, self._keys, *arguments, self._count])

    def _start(self, writes: int) -> tuple[bytes, bytes]:
        """What comes before the command, and just after it."""
        keys = writes + 2 * self._indexes
        return b"*%d\r\n" % (4 + keys + writes * (5 + self._indexes)), _words([b"%d" % keys])

    def _entries(self, write: Write) -> bytes:
        if write.check_only:
            return _words([b""]) + self._no_entries
        name = field(self._root, write.key)
        words = _WORD % (len(name), name)
        if write.value is None:
            return words + self._no_entries
        digest = hashlib.sha1(write.value, usedforsecurity=False).hexdigest()[:_DIGEST_LENGTH].encode()
        for entry in entries(write.value, digest, self._followers):
            words += _WORD % (len(entry), entry)
        return words


def _words(words: Sequence[bytes]) -> bytes:
    return b"".join(_WORD % (len(word), word) for word in words)
