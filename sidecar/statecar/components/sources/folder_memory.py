"""The last good spec of each Component in a folder, kept on disk so that it survives a restart."""

import hashlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition, FetchedPlace, StoreReport
from statecar.components.definitions.resources import Resource
from statecar.components.last_good import in_this_environment, place_digest

log = logging.getLogger(__name__)

_REMEMBERED_EDITS = 16


class Spec(msgspec.Struct, frozen=True):
    """As it was written: a `secretKeyRef` stays a reference."""

    file: str
    manifest: dict[str, Any]
    secret_stores: dict[str, Any]
    place: str
    held: str = ""
    """The place of an edit that is held."""
    generation: int = 0
    """0 is from before this sidecar started."""
    fetched_place: FetchedPlace | None = None


class FolderMemory:
    """Safe to call from any thread."""

    def __init__(self, folders: Sequence[Path], identity: Identity) -> None:
        whose = json.dumps([identity.qualified_id, [os.path.abspath(folder) for folder in folders]])
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._file = Path(home, "statecar", f"{hashlib.sha256(whose.encode()).hexdigest()[:32]}.json")
        self._lock = threading.Lock()
        self._offered: dict[str, dict[int, Spec]] = {}
        self._specs = self._saved = self._read()

    def specs(self) -> Mapping[str, Spec]:
        return self._specs

    def offer(self, definition: Definition, resource: Resource, secret_stores: Mapping[str, Any]) -> None:
        """Notes what a revision was made from, in case it comes to serve."""
        with self._lock:
            offered = self._offered.setdefault(definition.name, {})
            if definition.problem or definition.revision in offered:
                return
            store = (resource.manifest.get("auth") or {}).get("secretStore")
            used = {name: manifest for name, manifest in secret_stores.items() if name == store}
            file, place = str(resource.path.absolute()), place_digest(in_this_environment(definition))
            offered[definition.revision] = Spec(
                file, resource.manifest, used, place, generation=definition.generation
            )
            if len(offered) > _REMEMBERED_EDITS:
                del offered[min(offered)]

    def served(self, reports: Sequence[StoreReport]) -> None:
        with self._lock:
            specs = dict(self._specs)
            for report in reports:
                offered = self._offered.get(report.name, {})
                if spec := offered.get(report.serving_revision or 0) or specs.get(report.name):
                    if report.serving_revision is not None:
                        spec = msgspec.structs.replace(spec, fetched_place=report.fetched_place)
                    edit = offered.get(report.wanted_revision) if report.holds_edit else None
                    specs[report.name] = msgspec.structs.replace(spec, held=edit.place) if edit else spec
            self._specs = specs
            self._save()

    def holds(self, edit: Definition) -> bool:
        spec, offered = self._specs.get(edit.name), self._offered.get(edit.name, {}).get(edit.revision)
        return bool(spec and offered and spec.held and spec.held == offered.place)

    def fetched_place(self, name: str) -> FetchedPlace | None:
        return spec.fetched_place if (spec := self._specs.get(name)) else None

    def keep_only(self, names: Collection[str]) -> None:
        with self._lock:
            self._offered = {name: offered for name, offered in self._offered.items() if name in names}
            self._specs = {name: spec for name, spec in self._specs.items() if name in names}
            self._save()

    def _read(self) -> dict[str, Spec]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, Spec])
        except (OSError, ValueError):
            return {}

    def _save(self) -> None:
        specs = {name: msgspec.structs.replace(spec, generation=0) for name, spec in self._specs.items()}
        if specs == self._saved:
            return
        self._saved = specs
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._file.parent, delete=False) as draft:
                json.dump(specs, draft, default=_as_json)
            os.replace(draft.name, self._file)
        except OSError as error:
            log.warning(
                "cannot keep the last good Components for the next start: %s; "
                "set XDG_STATE_HOME to a folder that lasts",
                error,
            )


def _as_json(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else str(value)
