"""What makes a store read-only: its Component, or the sidecar's flags. In doubt, it is."""

import contextlib
import logging
from collections.abc import Collection

from statecar import text
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.model import Definition
from statecar.components.definitions.spelling import near_miss
from statecar.errors import Misconfigured
from statecar.text import quote

log = logging.getLogger(__name__)

_NAME = "readonly"


def asks_here_for_read_only(definition: Definition) -> bool:
    """With this sidecar's environment filled in."""
    with contextlib.suppress(Misconfigured):
        definition = with_environment(definition)
    return asks_for_read_only(definition)


def asks_for_read_only(definition: Definition) -> bool:
    """Also true of one that does not load and may mean it: a mistyped name or value, or a missing secret."""
    values = {name: value for name, value in definition.metadata.items() if value.strip()}
    unread = definition.secret_names if definition.problem else definition.env_names
    values = dict.fromkeys(unread, "unknown") | values
    names = [_NAME] if _NAME in values else [name for name in values if near_miss(name, [_NAME])]
    return any(not text.is_false(values[name]) for name in names)


class ReadOnlyFlags:
    """`--read-only` and `--read-only-stores`."""

    def __init__(self, *, every_store: bool = False, stores: Collection[str] = ()) -> None:
        self._every_store, self._stores = every_store, frozenset(stores)
        self._never_seen = set(stores)
        self._logged = ""

    def note_stores(self, names: Collection[str]) -> None:
        self._never_seen.difference_update(names)
        if (mistake := self._mistake()) and mistake != self._logged:
            log.error("every store is read-only, as %s", mistake)
        self._logged = mistake

    def covers(self, store: str) -> bool:
        return self._every_store or store in self._stores

    def reason(self, store: str) -> str:
        """Empty if they let the store be written."""
        if self.covers(store):
            name = "read-only" if self._every_store else "read-only-stores"
            return f"this app has the annotation statecar.io/{name}, or the flag --{name}"
        return self._mistake()

    def _mistake(self) -> str:
        """Any store may be the one that a mistyped name was meant for."""
        if not self._never_seen:
            return ""
        return (
            f"read-only-stores names {quote(min(self._never_seen))}, which is no store of this app: "
            "correct the annotation or flag"
        )
