"""One replica of the operator: its parts, and the order in which they start and stop."""

import asyncio
import contextlib
import dataclasses
import gc
import logging

import msgspec
import prometheus_client
from aiohttp import web

from statecar import __version__
from statecar_operator import metrics, names
from statecar_operator.admission.cpu_quota import CpuQuota
from statecar_operator.admission.warnings import Warnings
from statecar_operator.admission.webhooks import Admission
from statecar_operator.components.directory import Directory
from statecar_operator.components.records import Records
from statecar_operator.config import Config
from statecar_operator.kube.client import Kube
from statecar_operator.replica.upgrade_hold import hold_upgrade
from statecar_operator.replica.watches import STUCK_SECONDS, Watches
from statecar_operator.status.lost_stores import losses
from statecar_operator.status.report import ComponentReport, PodReport, PodStore, ReplicaReport
from statecar_operator.status.writer import StatusWriter
from statecar_operator.streams.callers import Callers
from statecar_operator.streams.peers import Peers
from statecar_operator.streams.server import HELLO_SECONDS, Sidecar, Streams
from statecar_operator.streams.writer_survey import WriterSurvey
from statecar_operator.tls.certificates import Certificates

log = logging.getLogger(__name__)

DRAIN_SECONDS = 4.0
"""Long enough for the API server and kube-proxy to learn that this replica is leaving."""
PEER_WAIT_SECONDS = 3.0


class Replica:
    def __init__(self, kube: Kube, config: Config, own_pod: str) -> None:
        self._kube, self._config = kube, config
        self._certificates = certificates = Certificates(kube, config)

        def trust() -> str:
            return certificates.trust

        self._directory = directory = Directory(kube)
        self._streams = streams = Streams(directory, Callers(kube, config), trust)
        self._peers = peers = Peers(kube, config, directory, own_pod=own_pod, trust=trust)
        self._status = StatusWriter(kube, directory, streams, peers, events_only=config.beside_dapr)
        self._survey = WriterSurvey(kube, config.scopes, directory, self._status.summaries)
        self._records = Records(kube, config, directory)
        self._watches = Watches(kube, config, directory, streams, self._records)
        self._warnings = Warnings(directory, self._status.summaries, beside_dapr=config.beside_dapr)
        quota = CpuQuota(kube, config.sidecar.cpu_limit_under_quota)
        self._admission = Admission(config, trust, self._warnings, quota)
        self._ready = False
        metrics.sidecars.set_function(lambda: len(streams.sidecars()))
        metrics.leading.set_function(lambda: peers.leading)
        metrics.watch_silence.set_function(lambda: self._watches.silence)

    async def run(self) -> None:
        """Until cancelled, or until a part fails."""
        async with contextlib.AsyncExitStack() as listeners, asyncio.TaskGroup() as parts:
            probes = web.Application()
            probes.add_routes(
                [
                    web.get("/livez", self._live),
                    web.get("/readyz", self._readiness),
                    web.get("/metrics", _metrics),
                ]
            )
            await web.TCPSite(await _start(probes, listeners), port=names.PROBE_PORT).start()

            parts.create_task(self._certificates.run(self._streams.trust_changed))
            await self._watches.first_lists()
            parts.create_task(self._watches.run())
            await self._certificates.ready.wait()
            await hold_upgrade(self._kube, self._config, self._directory)

            # Learn the last good specs before any sidecar asks.
            parts.create_task(self._peers.run())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PEER_WAIT_SECONDS):
                    while not self._peers.all_heard:
                        await asyncio.sleep(0.05)
            await self._directory.resolved("")
            await self._survey.look()
            parts.create_task(self._survey.run())
            parts.create_task(self._status.run())
            parts.create_task(self._records.run())
            await self._listen(listeners)
            gc.freeze()  # scanning what start-up made, again and again, would pause admission
            self._ready = True
            log.info("ready")

    async def drain(self) -> None:
        if self._ready:
            self._ready = False
            self._admission.draining = True
            await asyncio.sleep(DRAIN_SECONDS)

    async def _listen(self, listeners: contextlib.AsyncExitStack) -> None:
        tls = self._certificates.context
        admission = await _start(self._admission.application(), listeners)
        await web.TCPSite(admission, port=names.ADMISSION_PORT, ssl_context=tls).start()
        server = await asyncio.start_server(
            self._streams.serve,
            port=names.STREAM_PORT,
            ssl=tls,
            backlog=1024,
            ssl_handshake_timeout=HELLO_SECONDS,
        )
        listeners.callback(self._streams.close)
        listeners.callback(server.close)
        # It spans namespaces, so only those who may port-forward to this pod can read it.
        report = web.Application()
        report.router.add_get("/report", self._report)
        await web.TCPSite(await _start(report, listeners), "127.0.0.1", names.REPORT_PORT).start()

    async def _live(self, _: web.Request) -> web.Response:
        if self._watches.silence > STUCK_SECONDS:
            raise web.HTTPServiceUnavailable(text="a watch has stopped")
        return web.Response(text="ok")

    async def _readiness(self, _: web.Request) -> web.Response:
        if not self._ready:
            raise web.HTTPServiceUnavailable(text="starting or stopping: see the log")
        return web.Response(text="ok")

    async def _report(self, _: web.Request) -> web.Response:
        statuses = self._status.statuses()
        report = ReplicaReport(
            leading=self._peers.leading,
            hears_every_replica=self._peers.all_heard,
            certificate=self._certificates.serving.decode(),
            components=[
                ComponentReport(*key, entry.wanted.definition.type, **dataclasses.asdict(statuses[key][0]))
                for key, entry in self._directory.all_entries()
            ],
            pods=[_pod_report(sidecar, self._warnings) for sidecar in self._streams.sidecars()],
            losses=losses(self._directory, self._status.summaries()),
            records_failure=self._records.failure,
            version=__version__,
        )
        return web.Response(body=msgspec.json.encode(report), content_type="application/json")


def _pod_report(sidecar: Sidecar, warnings: Warnings) -> PodReport:
    stores = []
    for name, store in sorted(sidecar.sent.stores.items()):
        reported = sidecar.reports.get(name)
        stores.append(
            PodStore(
                name,
                store.wanted.generation,
                reported.serving_generation if reported else None,
                bool(reported and reported.serving_revision == store.wanted.revision),
                reported.problem if reported else None,
                reported.read_only if reported else "",
                reported.risks if reported else (),
            )
        )
    caller = sidecar.caller
    problem = warnings.configuration_problem(
        caller.namespace,
        caller.configuration,
        enforced=sidecar.enforces_configuration,
        behind_dapr=caller.behind_dapr,
    )
    return PodReport(caller.namespace, caller.pod, caller.app_id, stores, problem, sidecar.version)


async def _start(application: web.Application, listeners: contextlib.AsyncExitStack) -> web.AppRunner:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    await runner.setup()
    listeners.push_async_callback(runner.cleanup)
    return runner


async def _metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
