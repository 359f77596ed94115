"""What makes a store read-only: its Component, or the sidecar's flags, even if mistyped."""

import contextlib
import logging
import re
from collections.abc import Collection

from statecar import text
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.model import Definition
from statecar.components.definitions.spelling import bare, near_miss
from statecar.errors import Misconfigured
from statecar.text import quote

log = logging.getLogger(__name__)

_NAME = "readonly"
_NO_SUCH_STORE = "read-only-stores names %s, which is no store of this app: correct the annotation or flag"
_VARIANT = re.compile(r"[0-9]+|\b[a-z]{1,2}\b")


def asks_here_for_read_only(definition: Definition, before: Definition | None = None) -> bool:
    """With this sidecar's environment filled in."""
    with contextlib.suppress(Misconfigured):
        definition = with_environment(definition)
    return asks_for_read_only(definition, before)


def asks_for_read_only(definition: Definition, before: Definition | None = None) -> bool:
    """Also true of one that does not load and may mean it: a mistyped name or value, or a missing secret.

    A secret that the definition `before` it had too is no edit, even if it cannot be read just now.
    """
    values = {name: value for name, value in definition.metadata.items() if value.strip()}
    for name in definition.secret_names if definition.problem else definition.env_names:
        secret = definition.secret_names.get(name)
        if not (secret and before and secret == before.secret_names.get(name)):
            values.setdefault(name, "unknown")
    names = [_NAME] if _NAME in values else [name for name in values if near_miss(name, [_NAME])]
    return any(not text.is_false(values[name]) for name in names)


class ReadOnlyFlags:
    """`--read-only` and `--read-only-stores`."""

    def __init__(self, *, every_store: bool = False, stores: Collection[str] = ()) -> None:
        self._every_store, self._stores = every_store, frozenset(stores)
        self._never_seen = set(stores)
        self._logged: set[str] = set()

    def note_stores(self, names: Collection[str]) -> None:
        self._never_seen.difference_update(names)
        for name in sorted(self._never_seen - self._logged):
            log.error(_NO_SUCH_STORE, quote(name))
        self._logged |= self._never_seen

    def covers(self, store: str) -> bool:
        return self._every_store or store in self._stores

    def reason(self, store: str) -> str:
        """Empty if they let the store be written."""
        if self.covers(store):
            name = "read-only" if self._every_store else "read-only-stores"
            return f"this app has the annotation statecar.io/{name}, or the flag --{name}"
        slips = [name for name in self._never_seen if _may_mean(name, store)]
        return _NO_SUCH_STORE % quote(min(slips)) if slips else ""


def _may_mean(written: str, store: str) -> bool:
    """The name of a store that was deleted must not stop the others, not even `orders-2` or `orders-rw`."""
    return any(
        bare(word) == bare(store)
        or (
            near_miss(word, [store], 0.75)
            and abs(len(word) - len(store)) <= 1
            and _VARIANT.findall(word.lower()) == _VARIANT.findall(store.lower())
        )
        for word in re.split(r"[\s;]+", written)
    )
