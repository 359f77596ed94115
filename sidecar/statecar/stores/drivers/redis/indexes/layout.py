"""Where an index lies in Redis, and the scripts that change it."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from statecar.stores.base import Write
from statecar.stores.documents import follower
from statecar.stores.drivers.redis import script
from statecar.stores.drivers.redis.indexes.columns import KEY_MARK, Followers, rows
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
    return key.startswith(root) and key != root and key.find("||", len(root)) < 0


def field(root: str, key: str) -> bytes:
    """A key's name among the entries, and the end of its member."""
    return KEY_MARK + key[len(root) :].encode(errors="surrogatepass")


def key_of(root: str, member: bytes) -> str:
    return root + member.rpartition(KEY_MARK)[2].decode()


class IndexedWrites(script.Packer):
    """Packs writes so that they change one root's indexes too."""

    script = _INDEXED_WRITE

    def __init__(self, root: str, indexes: Sequence[Index]) -> None:
        self.root = root
        self._followers = [followers(index) for index in indexes]
        self._keys = _words([name.encode() for index in indexes for name in key_names(index)])
        self._count = _words([b"%d" % len(indexes)])

    def pack(self, command: bytes, writes: Sequence[Write], replicated: bool) -> bytes:
        keys, arguments = script.keys_and_arguments(writes, replicated)
        indexes = len(self._followers)
        for write in writes:
            is_indexed = is_own(self.root, write.key)
            name = field(self.root, write.key) if is_indexed else b""
            arguments.append(_WORD % (len(name), name))
            if write.value is None or not is_indexed:
                arguments.append(b"$0\r\n\r\n" * indexes)
                continue
            digest = hashlib.sha1(write.value, usedforsecurity=False).hexdigest()[:_DIGEST_LENGTH].encode()
            for row in rows(write.value, self._followers):
                entry = digest + b"".join(row)
                arguments.append(_WORD % (len(entry), entry))
        key_count = b"%d" % (len(writes) + 2 * indexes)
        word_count = 4 + 2 * indexes + len(writes) * (6 + indexes)
        start = b"*%d\r\n%b$%d\r\n%b\r\n" % (word_count, command, len(key_count), key_count)
        return b"".join([start, *keys, self._keys, *arguments, self._count])


def _words(words: Sequence[bytes]) -> bytes:
    return b"".join(_WORD % (len(word), word) for word in words)
