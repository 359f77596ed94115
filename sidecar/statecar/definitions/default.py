"""What a standalone sidecar serves when it is given no folder."""

import asyncio
import logging
from pathlib import Path

from statecar.definitions.folder import FolderSource
from statecar.definitions.model import Assignment, Definition, Sink, Snapshot, Source
from statecar.identity import Identity

log = logging.getLogger(__name__)

_DATABASE = Path(".statecar/state.db")


class _SqliteSource:
    async def run(self, sink: Sink) -> None:
        metadata = {"connectionstring": str(_DATABASE), "actorstatestore": "true"}
        store = Definition(
            name="statestore", type="state.sqlite", metadata=metadata, generation=1, revision=1
        )
        sink.apply(Snapshot([Assignment(store)]))
        await asyncio.Event().wait()


def default_source(identity: Identity) -> Source:
    for folder in (Path("components").absolute(), Path.home() / ".dapr" / "components"):
        if folder.is_dir():
            log.info("loading Components from %s", folder)
            return FolderSource([folder], identity)
    _DATABASE.parent.mkdir(mode=0o700, exist_ok=True)
    log.info('no components folder: serving the SQLite store "statestore" from %s', _DATABASE.absolute())
    return _SqliteSource()
