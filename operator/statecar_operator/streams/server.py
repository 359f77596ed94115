"""Serves each sidecar its definitions, and gathers what the sidecars report."""

import asyncio
import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from statecar.components.definitions.model import NamedConfiguration, Problem, StoreReport
from statecar.components.sources import wire
from statecar.state.move_record import MoveStatus
from statecar.stores.risk import Risk
from statecar_operator import metrics
from statecar_operator.components.changes import Changes
from statecar_operator.components.directory import Directory, View
from statecar_operator.kube.client import ApiError
from statecar_operator.names import OBJECT_NAME
from statecar_operator.streams.callers import Caller, Callers, Refused
from statecar_operator.streams.summary import PeerHello, ReportCount, SidecarSummary

log = logging.getLogger(__name__)

HELLO_SECONDS = 10.0
MAX_HELLO_BYTES = 16 << 10
MAX_REPORTS_BYTES = 1 << 20
MAX_STREAMS_PER_POD = 4
MAX_STRAY_REPORTS = 256
MAX_RISKS = 16
MAX_MESSAGE_CHARACTERS = 1000
SUMMARY_SECONDS = 0.2

_HELLO = msgspec.json.Decoder(wire.Hello | PeerHello)
_REPORTS = msgspec.json.Decoder(wire.Reports)


@dataclass(eq=False)
class Sidecar:
    caller: Caller
    channel: wire.Channel
    enforces_configuration: bool
    follows_record: bool
    version: str
    sent: View = field(default_factory=lambda: View({}, []))
    reports: dict[str, StoreReport] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)

    def lose(self, names: Iterable[str]) -> None:
        """Also forgets the stores that are back."""
        stores = self.sent.stores
        targets = (report.move_targets for name, report in self.reports.items() if name in stores)
        self.lost = self.lost.union(names).difference(stores, *targets)


class Streams:
    def __init__(self, directory: Directory, callers: Callers, trust: Callable[[], str]) -> None:
        self._directory = directory
        self._callers = callers
        self._trust = trust
        self._by_pod: dict[str, list[Sidecar]] = {}
        self._channels: set[wire.Channel] = set()
        self._summary = (-1, -1), SidecarSummary()
        self._fan_out = asyncio.Lock()
        self.changes = Changes()

    def sidecars(self) -> list[Sidecar]:
        """The newest stream of each pod. An older one is dead, and will time out."""
        return [streams[-1] for streams in self._by_pod.values()]

    def revoke(self, pod_uid: str) -> None:
        for sidecar in self._by_pod.get(pod_uid, ()):
            sidecar.channel.abort()

    def trust_changed(self) -> None:
        for namespace in {sidecar.caller.namespace for sidecar in self.sidecars()}:
            self._directory.changes_in(namespace).announce()

    def close(self) -> None:
        for channel in self._channels:
            channel.abort()

    def summary(self) -> SidecarSummary:
        stamp = self.changes.count, self._directory.changes.count
        if self._summary[0] != stamp:
            apps: defaultdict[str, Counter[str]] = defaultdict(Counter)
            counts_by_report: Counter[ReportCount] = Counter()
            lost: set[tuple[str, str, str]] = set()
            moves: dict[tuple[str, str, str, MoveStatus], None] = {}
            for sidecar in self.sidecars():
                namespace = sidecar.caller.namespace
                apps[namespace][sidecar.caller.app_id] += 1
                lost.update((namespace, sidecar.caller.app_id, name) for name in sidecar.lost)
                for name in sidecar.reports.keys() & sidecar.sent.stores.keys():
                    report = sidecar.reports[name]
                    if report.move:
                        moves[namespace, name, sidecar.caller.app_id, report.move] = None
                    alike = ReportCount(
                        namespace,
                        name,
                        report.wanted_revision,
                        report.serving_revision,
                        report.problem,
                        0,
                        report.progress,
                        bool(report.read_only),
                    )
                    counts_by_report[alike] += 1
            summary = SidecarSummary(
                {namespace: dict(counts) for namespace, counts in apps.items()},
                [msgspec.structs.replace(alike, sidecars=count) for alike, count in counts_by_report.items()],
                [served for _, entry in self._directory.all_entries() for served in entry.last_good.all()],
                lost=sorted(lost),
                moves=list(moves),
                earlier_sidecars=[
                    (each.caller.namespace, each.caller.uid, each.caller.pod, each.caller.app_id)
                    for each in self.sidecars()
                    if not each.follows_record
                ],
            )
            self._summary = stamp, summary
        return self._summary[1]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = wire.Channel(reader, writer)
        self._channels.add(channel)
        try:
            with contextlib.suppress(*wire.FAILURES):
                await self._handle(channel)
        finally:
            self._channels.remove(channel)
            writer.close()

    async def _handle(self, channel: wire.Channel) -> None:
        async with asyncio.timeout(HELLO_SECONDS):
            hello: wire.Hello | PeerHello = await channel.receive(_HELLO, MAX_HELLO_BYTES)
        try:
            if isinstance(hello, PeerHello):
                await self._callers.replica(hello.token)
                await wire.together(self._send_summary(channel), channel.receive(_HELLO, 0), channel.beat())
            else:
                caller = await self._callers.sidecar(hello.token)
                await self._serve_sidecar(
                    Sidecar(
                        caller,
                        channel,
                        hello.enforces_configuration,
                        hello.follows_record,
                        _one_line(hello.version[:64]),
                    ),
                    hello.holding,
                )
        except Refused as refusal:
            metrics.refused_streams.inc()
            await channel.send(wire.Refusal(str(refusal)))
        except ApiError as error:
            log.warning("cannot start a stream: %s", error)
            await channel.send(wire.Refusal("the operator cannot reach the Kubernetes API"))

    async def _serve_sidecar(self, sidecar: Sidecar, holding: str) -> None:
        caller = sidecar.caller
        streams = self._by_pod.setdefault(caller.uid, [])
        streams.append(sidecar)
        for surplus in streams[:-MAX_STREAMS_PER_POD]:
            surplus.channel.abort()
        self.changes.announce()
        try:
            view = self._directory.view(caller.namespace, caller.app_id)
            current = wire.fingerprint(view.stores.values(), view.resiliencies, self._configuration(sidecar))
            if holding and holding != current:
                # The sidecar may be ahead of this replica, which must not then send it older definitions.
                await wire.together(self._directory.refresh(caller.namespace), sidecar.channel.beat())
            await wire.together(
                self._send_updates(sidecar), self._read_reports(sidecar), sidecar.channel.beat()
            )
        finally:
            streams.remove(sidecar)
            if not streams:
                del self._by_pod[caller.uid]
            self.changes.announce()

    def _configuration(self, sidecar: Sidecar) -> NamedConfiguration | None:
        name = sidecar.enforces_configuration and sidecar.caller.configuration
        return self._directory.configuration(sidecar.caller.namespace, name) if name else None

    async def _send_updates(self, sidecar: Sidecar) -> None:
        changes = self._directory.changes_in(sidecar.caller.namespace)
        seen, sent_trust, sent_configuration = -1, "", None
        while True:
            await changes.after(seen)
            # One sidecar for each turn of the loop, so that admission never waits for a whole fan-out.
            async with self._fan_out:
                await asyncio.sleep(0)
            seen = changes.count
            sent, trust, configuration = sidecar.sent, self._trust(), self._configuration(sidecar)
            view = sidecar.sent = self._directory.view(sidecar.caller.namespace, sidecar.caller.app_id)
            update = wire.Update(
                changed=[store for name, store in view.stores.items() if store != sent.stores.get(name)],
                removed=[name for name in sent.stores if name not in view.stores],
                resiliencies=None
                if sent_trust and view.resiliencies == sent.resiliencies
                else view.resiliencies,
                trust=None if trust == sent_trust else trust,
                configuration=None if configuration == sent_configuration else configuration,
            )
            sent_trust, sent_configuration = trust, configuration
            sidecar.lose(update.removed)
            if update.changed or update.removed:
                self.changes.announce()
            if update != wire.Update():
                metrics.updates.inc()
                await sidecar.channel.send(update)

    async def _read_reports(self, sidecar: Sidecar) -> None:
        while True:
            reports = await sidecar.channel.receive(_REPORTS, MAX_REPORTS_BYTES)
            for name in reports.removed:
                sidecar.reports.pop(name, None)
            for report in reports.changed:
                sidecar.reports[report.name] = _sanitized(report)
                if report.name in sidecar.sent.stores and report.serving_revision is not None:
                    key = sidecar.caller.namespace, report.name
                    sent = sidecar.sent.stores[report.name].wanted.revision
                    holding = sent if report.holds_edit and report.wanted_revision == sent else None
                    self._directory.served(
                        key, sidecar.caller.app_id, report.serving_revision, holding, report.fetched_place
                    )
            if len(sidecar.lost) < MAX_STRAY_REPORTS:
                sidecar.lose(filter(OBJECT_NAME.fullmatch, reports.lost[:MAX_STRAY_REPORTS]))
            if len(sidecar.reports) > len(sidecar.sent.stores) + MAX_STRAY_REPORTS:
                raise wire.StreamError("too many reports on stores that the sidecar does not have")
            self.changes.announce()

    async def _send_summary(self, channel: wire.Channel) -> None:
        sent = None
        while True:
            if (summary := self.summary()) is not sent and summary != sent:
                await channel.send(summary)
            sent = summary
            await asyncio.sleep(SUMMARY_SECONDS)


def _sanitized(report: StoreReport) -> StoreReport:
    """One pod's report must not be able to make a status write fail."""
    report = msgspec.structs.replace(
        report,
        progress=_one_line(report.progress),
        move=report.move and _sanitized_move(report.move),
        read_only=_one_line(report.read_only),
        risks=tuple(
            Risk(*map(_one_line, (risk.reason, risk.message, risk.fix))) for risk in report.risks[:MAX_RISKS]
        ),
    )
    if not report.problem:
        return report
    reason = report.problem.reason
    if not (reason.isascii() and reason.isalpha() and len(reason) <= 64):
        reason = "StoreFailure"
    return msgspec.structs.replace(report, problem=Problem(reason, _one_line(report.problem.message)))


def _sanitized_move(move: MoveStatus) -> MoveStatus:
    def bounded(count: int) -> int:
        return min(max(count, 0), 2**31 - 1)

    return MoveStatus(
        move.phase,
        _one_line(move.target),
        bounded(move.keys_done),
        move.keys_total and bounded(move.keys_total),
        move.seconds_left and bounded(move.seconds_left),
        _one_line(move.reason or "") or None,
    )


def _one_line(message: str) -> str:
    return " ".join(message[:MAX_MESSAGE_CHARACTERS].split())
