"""Dapr's lock methods."""

from statecar.components.definitions.configuration import Api
from statecar.http2.request_headers import Headers
from statecar.service.updates.locks import Lock
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.methods.table import DAPR_SERVICE, Service

service = Service[Sidecar](DAPR_SERVICE)


@service.add("TryLockAlpha1", pb.TryLockRequest, "ERR_TRY_LOCK", Api.LOCK)
async def try_lock(sidecar: Sidecar, request: pb.TryLockRequest, _headers: Headers) -> pb.TryLockResponse:
    lock = Lock(request.resource_id, request.lock_owner)
    token = await sidecar.locks.take(request.store_name, lock, request.expiry_in_seconds)
    return pb.TryLockResponse(success=bool(token))


@service.add("UnlockAlpha1", pb.UnlockRequest, "ERR_UNLOCK", Api.UNLOCK)
async def unlock(sidecar: Sidecar, request: pb.UnlockRequest, _headers: Headers) -> pb.UnlockResponse:
    status = await sidecar.locks.release(request.store_name, Lock(request.resource_id, request.lock_owner))
    return pb.UnlockResponse(status=status.value)
