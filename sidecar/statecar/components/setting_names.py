"""What becomes of a metadata name that no setting has: a slip fails the load, and the rest is ignored."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from statecar.components.definitions.spelling import bare, near_miss
from statecar.errors import Misconfigured
from statecar.stores.settings import declared_settings
from statecar.text import quote

MAX_UNKNOWN_NAMES = 200
# To lose one of these costs speed, and changes nothing that is stored or allowed.
_TUNING = re.compile("timeout|interval|pool|conns|idle|buffer", re.IGNORECASE)
_TLS = {
    *("tls", "ssl", "enabletls", "enablessl", "usetls", "usessl"),
    *("tlsenable", "tlsenabled", "sslenabled", "sslmode"),
}
_OFF = ("false", "f", "no", "n", "off", "0", "disable")
_ADDRESS_WITH_TLS = re.compile(r"(?:sslmode|ssl|tls)=|(?:https|couchbases|\+srv)://", re.IGNORECASE)
# Each store has its own word for these, and people carry one store's over to the next.
_SYNONYMS = (
    _TLS,
    {"ttl", "ttlseconds", "defaultttl", "ttlinseconds"},
    {"prefix", "keyprefix"},
    {"db", "database", "databasename", "redisdb"},
    {"user", "username", "redisusername"},
    {"password", "redispassword"},
    {"table", "tablename"},
    {"collection", "collectionname"},
)


class WatchedMetadata(Mapping[str, str]):
    """A codec declares no settings, so its names are those that it asks for."""

    def __init__(self, metadata: Mapping[str, str]) -> None:
        self._metadata = metadata
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self.asked.add(name)
        return self._metadata[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metadata)

    def __len__(self) -> int:
        return len(self._metadata)


class SettingNames:
    def __init__(self, kinds: Iterable[type[Any]], inert: Iterable[str]) -> None:
        self._aliases = {
            name: declared.names
            for kind in kinds
            for _, declared in declared_settings(kind)
            for name in declared.names
        }
        self._known = {name.lower(): name for name in (*self._aliases, *inert)}

    def __contains__(self, name: str) -> bool:
        return name.strip().lower() in self._known

    def nearest(self, written: str) -> str | None:
        """A guess that is good enough for a warning."""
        close = difflib.get_close_matches(bare(written), self._known, 1)
        return self._meant(written) or (self._known[close[0]] if close else None)

    def is_unlike_any(self, written: str) -> bool:
        return near_miss(written, self._known.values()) is None

    def refuse_slips(self, metadata: Mapping[str, str], *, claimed: Iterable[str]) -> None:
        """Only where the slip leaves a setting at its default."""
        given = {name for name, value in metadata.items() if value.strip()}
        unknown = sorted(given.difference(self._known, claimed))
        if len(unknown) > MAX_UNKNOWN_NAMES:
            raise Misconfigured(f"spec.metadata is over the limit of {MAX_UNKNOWN_NAMES} unknown names")
        for written in unknown:
            meant = self._meant(written) or ""
            if bare(written) in _TLS:
                if metadata[written].strip().lower() in _OFF:
                    continue
                if not meant and not any(map(_ADDRESS_WITH_TLS.search, metadata.values())):
                    raise Misconfigured(
                        f"metadata {quote(written)} is unknown, and does not turn TLS on: remove it, "
                        "and see this store's page for what does",
                        "MistypedField",
                    )
            aliases = self._aliases.get(meant)
            if aliases and not _TUNING.search(meant) and given.isdisjoint(map(str.lower, aliases)):
                raise Misconfigured(
                    f"metadata {quote(written)} is unknown: did you mean {meant}? Correct or remove it",
                    "MistypedField",
                )

    def _meant(self, written: str) -> str | None:
        others = (name for words in _SYNONYMS if bare(written) in words for name in sorted(words))
        synonym = next((self._known[name] for name in others if name in self._known), None)
        return synonym or near_miss(written, self._known.values())
