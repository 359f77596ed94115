"""Tells the directory of the pods that do not read the keyspace record: daprd's, and earlier sidecars."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from statecar_operator.components.directory import Directory
from statecar_operator.components.outside_writers import Kind, OutsideWriter, needs_every_writer
from statecar_operator.kube.client import METADATA_LIST, ApiError, Kube, path
from statecar_operator.names import BEHIND_DAPR_LABEL, INJECTED_LABEL, Manifest
from statecar_operator.streams.summary import SidecarSummary

log = logging.getLogger(__name__)

PASS_SECONDS = 0.25
CLOSE_SECONDS = 5.0
"""Between two lists of a namespace that has a move or an index."""
WIDE_SECONDS = 60.0
_ANY_SIDECAR = "dapr.io/sidecar-injected=true"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class WriterSurvey:
    def __init__(
        self,
        kube: Kube,
        scopes: Sequence[str],
        directory: Directory,
        summaries: Callable[[], list[SidecarSummary]],
    ) -> None:
        self._kube, self._scopes, self._directory, self._summaries = kube, scopes, directory, summaries
        self._writers: dict[tuple[str, str], OutsideWriter] = {}
        """By namespace and uid. An earlier sidecar stays until its pod has gone, even if it disconnects."""
        self._listed_at: dict[str, float] = {}
        self._close: tuple[int, set[str]] = -1, set()
        self._unlisted: set[str] = set()
        """The namespaces whose list has failed since a move or an index came to need it."""
        self._told = dict(self._writers), set(self._unlisted)
        directory.survey_writers = self._look_at

    async def run(self) -> None:
        while True:
            await asyncio.sleep(PASS_SECONDS)
            await self.look()

    async def look(self) -> None:
        if self._close[0] != (count := self._directory.changes.count):
            entries = self._directory.all_entries()
            self._close = (
                count,
                {key[0] for key, entry in entries if needs_every_writer(entry.wanted.definition)},
            )
        pauses = dict.fromkeys(self._scopes, WIDE_SECONDS) | dict.fromkeys(self._close[1], CLOSE_SECONDS)
        for scope, pause in pauses.items():
            if time.monotonic() - self._listed_at.get(scope, -math.inf) >= pause:
                await self._list(scope)
        for summary in self._summaries():
            for namespace, uid, pod, app_id in summary.earlier_sidecars:
                self._writers[namespace, uid] = OutsideWriter(pod, app_id, Kind.EARLIER_SIDECAR)
        self._tell()

    async def _look_at(self, namespace: str) -> None:
        if not await self._list(namespace):
            self._unlisted.add(namespace)
        self._tell()

    def _tell(self) -> None:
        if self._told == (self._writers, self._unlisted):
            return
        self._told = dict(self._writers), set(self._unlisted)
        found = defaultdict(list)
        for (namespace, _), writer in sorted(self._writers.items(), key=lambda each: each[1]):
            found[namespace].append(writer)
        self._directory.set_outside_writers({**found, **dict.fromkeys(self._unlisted)})

    async def _list(self, scope: str) -> bool:
        self._listed_at[scope] = time.monotonic()
        try:
            pods, _ = await self._kube.list(path("pods", scope), _ANY_SIDECAR, METADATA_LIST, _UNFINISHED)
        except ApiError as error:
            log.warning("cannot list the pods that have a sidecar: %s", error)
            return False
        found = {key: writer for key, writer in self._writers.items() if scope not in ("", key[0])}
        for metadata in (pod["metadata"] for pod in pods):
            key = metadata["namespace"], metadata["uid"]
            if writer := _with_daprd(metadata) or self._writers.get(key):
                found[key] = writer
        self._writers = found
        self._unlisted = {namespace for namespace in self._unlisted if scope not in ("", namespace)}
        return True


def _with_daprd(metadata: Manifest) -> OutsideWriter | None:
    labels = metadata.get("labels") or {}
    if INJECTED_LABEL in labels and BEHIND_DAPR_LABEL not in labels:
        return None
    written = (metadata.get("annotations") or {}).get("dapr.io/app-id")
    kind = Kind.BEHIND_DAPRD if BEHIND_DAPR_LABEL in labels else Kind.DAPRD_ALONE
    return OutsideWriter(metadata["name"], labels.get("dapr.io/app-id") or written or metadata["name"], kind)
