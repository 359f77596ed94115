"""gRPC's standard health service. As on HTTP, it needs no token and depends on no store being up."""

import asyncio
from collections.abc import AsyncIterator

from statecar.http2.request_headers import Headers
from statecar.text import quote
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.methods.table import DAPR_SERVICE, Service
from statecar.transport.grpc.wire.status import CallFailed, Code

WATCH_PATH = b"/grpc.health.v1.Health/Watch"
_KNOWN = ("", DAPR_SERVICE)

service = Service[Sidecar]("grpc.health.v1.Health", needs_token=False)


@service.add("Check", pb.HealthCheckRequest)
async def check(sidecar: Sidecar, request: pb.HealthCheckRequest, _: Headers) -> pb.HealthCheckResponse:
    if request.service not in _KNOWN:
        raise CallFailed(Code.NOT_FOUND, f"there is no service {quote(request.service)}")
    return _health(sidecar, request.service)


@service.add("List", pb.Empty)
async def list_all(sidecar: Sidecar, _request: pb.Empty, _headers: Headers) -> pb.HealthListResponse:
    return pb.HealthListResponse(statuses={name: _health(sidecar, name) for name in _KNOWN})


async def watch(sidecar: Sidecar, name: str) -> AsyncIterator[pb.HealthCheckResponse]:
    """Ends when the sidecar starts to stop, so that no watcher holds the shutdown up."""
    events = [sidecar.registry.ready, sidecar.stopping, sidecar.draining]
    last = None
    while True:
        stopping = _is_stopping(sidecar)
        if (health := _health(sidecar, name)) != last:
            yield (last := health)
        elif not stopping:
            waits = [asyncio.ensure_future(event.wait()) for event in events if not event.is_set()]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        if stopping:
            return


def _is_stopping(sidecar: Sidecar) -> bool:
    return sidecar.stopping.is_set() or sidecar.draining.is_set()


def _health(sidecar: Sidecar, name: str) -> pb.HealthCheckResponse:
    if name not in _KNOWN:
        return pb.HealthCheckResponse(status="SERVICE_UNKNOWN")
    serving = sidecar.registry.ready.is_set() and not _is_stopping(sidecar)
    return pb.HealthCheckResponse(status="SERVING" if serving else "NOT_SERVING")
