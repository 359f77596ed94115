"""Health, metadata and shutdown: ordinary FastAPI routes, as they are not on the hot path."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse

from statecar.components.definitions.configuration import Api
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.request import utf8

probes = APIRouter()
"""These are also served on the public port."""
router = APIRouter()


async def _sidecar(request: Request) -> Sidecar:
    sidecar: Sidecar = request.app.state.sidecar
    return sidecar


_Sidecar = Annotated[Sidecar, Depends(_sidecar)]


def _unhealthy(code: str, message: str) -> Response:
    return JSONResponse({"errorCode": code, "message": message}, 500)


@probes.get("/v1.0/healthz", status_code=204)
async def healthz(sidecar: _Sidecar, request: Request) -> Response:
    """Ready: each store has been tried, and the app listens if `--app-port` was given."""
    if not (sidecar.registry.ready.is_set() and sidecar.app_is_up) or sidecar.stopping.is_set():
        return _unhealthy("ERR_HEALTH_NOT_READY", "the sidecar is not ready")
    if problem := sidecar.policy.problem:  # a rollout must not replace pods that work
        return _unhealthy("ERR_HEALTH_NOT_READY", str(problem))
    if (
        request.query_params.get("appid") or sidecar.config.identity.app_id
    ) != sidecar.config.identity.app_id:
        return _unhealthy("ERR_HEALTH_APPID_NOT_MATCH", "the sidecar serves another app id")
    return Response(status_code=204)


@probes.get("/v1.0/healthz/outbound", status_code=204)
async def healthz_outbound(sidecar: _Sidecar) -> Response:
    """Ready for the app's calls: each store has been tried, whether or not it is up."""
    if not sidecar.registry.ready.is_set():
        return _unhealthy("ERR_OUTBOUND_HEALTH_NOT_READY", "the sidecar's stores have not been tried yet")
    return Response(status_code=204)


@probes.get("/v1.0/metadata")
async def get_metadata(sidecar: _Sidecar) -> JSONResponse:
    """The app id, and each store that is serving with its capabilities."""
    sidecar.policy.check("http", [Api.METADATA])
    return JSONResponse(sidecar.metadata())


@router.put("/v1.0/metadata/{name:path}", status_code=204)
async def set_metadata(sidecar: _Sidecar, request: Request) -> None:
    """Keep the body, in memory, as an `extended` attribute."""
    sidecar.policy.check("http", [Api.METADATA])
    sidecar.set_attribute(request.path_params["name"], utf8(await request.body(), "body"))


@router.post("/v1.0/shutdown", status_code=204)
async def shutdown(sidecar: _Sidecar, request: Request) -> None:
    """Finish the calls in flight and exit; with `dapr-force-shutdown: true`, exit at once."""
    sidecar.policy.check("http", [Api.SHUTDOWN])
    sidecar.shut_down(request.headers.get("dapr-force-shutdown", ""))


@router.get("/statecar/v1/{store}/health", responses={503: {"description": "The store is not answering"}})
async def store_health(sidecar: _Sidecar, request: Request) -> JSONResponse:
    """Whether the store answers now, the generation being served, and the last error."""
    sidecar.policy.check("http", [Api.STATE])
    slot = sidecar.registry.slot(request.path_params["store"])
    healthy = await slot.answers()
    report = slot.report()
    content = {
        "healthy": healthy,
        "generation": report.serving_generation,
        "wantedGeneration": report.wanted_generation,
        "actorStateStore": bool(slot.serving and slot.serving.plan.common.actor_store),
        "reason": report.problem and report.problem.reason,
        "error": report.problem and report.problem.message,
    }
    if slot.serving and (indexes := slot.serving.indexes.statuses()):
        content["indexes"] = msgspec.to_builtins(indexes)
    if report.read_only:
        content |= {"readOnly": True, "readOnlyReason": report.read_only}
    if report.risks:
        content["risks"] = msgspec.to_builtins(report.risks)
    if report.move:
        content["move"] = msgspec.to_builtins(report.move)
    return JSONResponse(content, 200 if healthy else 503)
