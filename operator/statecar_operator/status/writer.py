"""Writes status and Events: only on change, and only from the leading replica."""

import asyncio
import dataclasses
import logging
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

from statecar.components.definitions.component import is_state_component
from statecar.state.move_record import MoveStatus
from statecar_operator import metrics
from statecar_operator.components.directory import Directory
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import STREAM_PORT, Key, Manifest, key_of
from statecar_operator.status import gauges, moves
from statecar_operator.status.condition import ComponentStatus, compute_status
from statecar_operator.status.lost_stores import losses
from statecar_operator.status.report import Loss
from statecar_operator.streams.peers import Peers
from statecar_operator.streams.server import Streams
from statecar_operator.streams.summary import ReportCount, SidecarSummary

log = logging.getLogger(__name__)

PASS_SECONDS = 0.25
# How long a status must differ from the published one before it is written.
CHANGE_DELAY_SECONDS = 0.5
COUNT_DELAY_SECONDS = 2.0
PROGRESS_DELAY_SECONDS = 10.0
INCOMPLETE_DELAY_SECONDS = 12.0
"""Longer than a sidecar takes to move to another replica, or to give up on a store."""
UNHEARD = (
    f"Some sidecars may be uncounted: let the operator's replicas reach each other on port {STREAM_PORT}."
)


class StatusWriter:
    def __init__(
        self, kube: Kube, directory: Directory, streams: Streams, peers: Peers, *, events_only: bool
    ) -> None:
        self._kube = kube
        self._directory = directory
        self._streams = streams
        self._peers = peers
        self._events_only = events_only
        self._led = False
        self._computed: dict[Key, ComponentStatus] = {}
        self._announced: dict[str, ComponentStatus] = {}
        self._differs_since: dict[tuple[str, int], float] = {}
        self._posted_losses: set[Loss] = set()
        self._must_post_again = False

    def summaries(self) -> list[SidecarSummary]:
        return [self._streams.summary(), *self._peers.summaries.values()]

    def statuses(self) -> dict[Key, tuple[ComponentStatus, bool]]:
        apps: defaultdict[str, Counter[str]] = defaultdict(Counter)
        report_counts: defaultdict[Key, list[ReportCount]] = defaultdict(list)
        reported: defaultdict[Key, list[tuple[str, MoveStatus]]] = defaultdict(list)
        for summary in self.summaries():
            for namespace, name, app_id, move in summary.moves:
                reported[namespace, name].append((app_id, move))
            for namespace, counts in summary.apps.items():
                apps[namespace].update(counts)
            for count in summary.report_counts:
                report_counts[count.namespace, count.name].append(count)
        statuses = {}
        for key, entry in self._directory.all_entries():
            status, complete = compute_status(entry, apps[key[0]], report_counts[key])
            statuses[key] = dataclasses.replace(status, moves=moves.by_app(reported[key])), complete
        return statuses

    async def run(self) -> None:
        seen = None
        while True:
            await asyncio.sleep(PASS_SECONDS)
            peers = dict(self._peers.summaries), self._peers.leading, self._peers.all_heard
            inputs = self._streams.summary(), peers, self._directory.changes.count
            if inputs != seen or self._differs_since or self._must_post_again:
                seen = inputs
                await self._publish_what_is_due()
                await self._post_losses()

    async def _post_losses(self) -> None:
        current = {loss for loss in losses(self._directory, self.summaries()) if loss.store}
        gauges.show(self._computed, current)
        self._posted_losses &= current
        self._must_post_again = False
        for loss in current - self._posted_losses if self._peers.leading else ():
            metadata = {"namespace": loss.namespace, "name": loss.store}
            component = self._directory.components.get((loss.namespace, loss.store)) or {"metadata": metadata}
            try:
                await self._post(component, "Warning", "AppLostStore", f"{loss.message}. Fix: {loss.fix}")
            except ApiError as error:
                if error.status not in (403, 404):  # the namespace is going
                    log.warning("cannot post an Event: %s", error)
                    self._must_post_again = True
                    continue
            self._posted_losses.add(loss)

    async def _publish_what_is_due(self) -> None:
        now = time.monotonic()
        statuses = self.statuses()
        self._computed = {key: computed for key, (computed, _) in statuses.items()}
        took_the_lead = self._peers.leading and not self._led
        self._led = self._peers.leading
        differs_since, announced = {}, {}
        for key in self._directory.components.keys():  # noqa: SIM118 - not a dict
            if not (component := self._directory.components.get(key)):
                continue
            uid = component["metadata"]["uid"]
            published = (
                self._announced.get(uid) if self._events_only else ComponentStatus.published_on(component)
            )
            if published and not published.moves and uid in self._announced:
                # An earlier version's CRD drops them, which must not cause one write after another.
                published = dataclasses.replace(published, moves=self._announced[uid].moves)
            if published and not is_state_component(component):
                await self._publish(component, published, None)
            if key not in statuses or not (entry := self._directory.entry(key)) or entry.wanted.uid != uid:
                continue
            computed, complete = statuses[key]
            if computed.ready == "True" and not self._peers.all_heard:
                # The store may be failing for the sidecars of the replica that is not heard.
                computed = dataclasses.replace(
                    computed, ready="Unknown", reason="ReplicaUnheard", message=UNHEARD
                )
            if computed != published:
                edit = uid, entry.wanted.definition.revision
                since = differs_since[edit] = self._differs_since.get(edit, now)
                delay = _write_delay(published, computed, complete and self._peers.all_heard)
                if now - since >= delay and await self._publish(component, published, computed):
                    del differs_since[edit]
                    published = computed
            elif took_the_lead and self._events_only and computed.ready == "False":
                # It may have been due when no replica led, as after an install.
                await self._publish(component, None, computed)
            if published:
                announced[uid] = published
        self._differs_since, self._announced = differs_since, announced

    async def _publish(
        self, component: Manifest, published: ComponentStatus | None, computed: ComponentStatus | None
    ) -> bool:
        """False if it must be tried again. With no `computed` it clears the status."""
        if not self._peers.leading:
            return True
        try:
            if not self._events_only:
                await self._write(component, computed.as_manifest(component, _now()) if computed else None)
            if computed and (not published or published.condition != computed.condition):
                kind = "Warning" if computed.ready == "False" else "Normal"
                message = f"Generation {computed.generation}: {computed.message}"
                await self._post(component, kind, computed.reason, message)
            for event in moves.events(
                published.moves if published else {}, computed.moves if computed else {}
            ):
                await self._post(component, *event)
        except ApiError as error:
            if error.status not in (404, 409):  # deleted or edited meanwhile
                log.warning("cannot publish a status: %s", error)
                await asyncio.sleep(PASS_SECONDS)
            return False
        return True

    async def _post(self, component: Manifest, kind: str, reason: str, message: str) -> None:
        event = _event(component) | {"type": kind, "reason": reason, "message": message}
        await self._kube.call("POST", path("events", key_of(component)[0]), event)

    async def _write(self, component: Manifest, status: Manifest | None) -> None:
        written = await self._kube.call(
            "PATCH",
            path("components", *key_of(component)) + "/status",
            {"metadata": {"resourceVersion": component["metadata"]["resourceVersion"]}, "status": status},
            content_type="application/merge-patch+json",
        )
        metrics.status_writes.inc()
        self._directory.components.observe(written)


def _write_delay(published: ComponentStatus | None, computed: ComponentStatus, complete: bool) -> float:
    if published and published.generation == computed.generation and computed.sidecars < published.sidecars:
        turned_bad = computed.ready == "False" and published.condition != computed.condition
        return CHANGE_DELAY_SECONDS if turned_bad else INCOMPLETE_DELAY_SECONDS
    if published and moves.outline(published.moves) != moves.outline(computed.moves):
        return CHANGE_DELAY_SECONDS if complete else COUNT_DELAY_SECONDS
    if published and dataclasses.replace(published, moves=computed.moves) == computed:
        return PROGRESS_DELAY_SECONDS
    if published and published.condition == computed.condition:
        return COUNT_DELAY_SECONDS if complete else INCOMPLETE_DELAY_SECONDS
    return CHANGE_DELAY_SECONDS if complete or computed.ready == "False" else INCOMPLETE_DELAY_SECONDS


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _event(component: Manifest) -> Manifest:
    metadata, now = component["metadata"], _now()
    return {
        "metadata": {"generateName": metadata["name"][:200].rstrip(".-") + "-"},
        "involvedObject": {
            "apiVersion": "dapr.io/v1alpha1",
            "kind": "Component",
            **{field: metadata.get(field) for field in ("namespace", "name", "uid")},
        },
        "source": {"component": "statecar"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
