"""Dapr's lock routes, and renewal."""

from typing import TypeVar

import msgspec

from statecar import text
from statecar.components.definitions.configuration import Api
from statecar.errors import BadRequest
from statecar.service.updates.locks import Lock
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import Reply, json_reply
from statecar.transport.http.request import Request
from statecar.transport.http.routes.bodies import Body, Strict
from statecar.transport.http.routes.routing import Router
from statecar.transport.http.routes.streams import unless_caller_leaves
from statecar.transport.http.routes.unapplied import refuse_guards

router = Router()

_QUERY = ("metadata.partitionKey",)
_STATUSES = "`status` is 0 if done, 1 if there is no such lock, and 2 if it is another owner's"
# Dapr reads these bodies as protobuf's JSON, which also takes the fields' own names.
_PROTOBUF_NAMES = {
    "resource_id": "resourceId",
    "lock_owner": "lockOwner",
    "expiry_in_seconds": "expiryInSeconds",
}
_MEMBERS: Body[dict[str, msgspec.Raw]] = Body(dict[str, msgspec.Raw])


class Unlock(Strict):
    resource_id: str = ""
    lock_owner: str = ""


class Renew(Unlock):
    expiry_in_seconds: int | float | str = 0


class TryLock(Renew):
    wait_in_seconds: float | None = None


class Granted(msgspec.Struct, rename="camel", omit_defaults=True):
    success: bool
    fencing_token: int = 0


class LockStatus(msgspec.Struct):
    status: int


B = TypeVar("B", bound=Unlock)

_TRY_LOCK, _RENEW, _UNLOCK = Body(TryLock), Body(Renew), Body(Unlock)


@router.add(
    "POST",
    "/v1.0-alpha1/lock/{store}",
    error_code="ERR_TRY_LOCK",
    apis=[Api.LOCK],
    body=TryLock,
    replies={200: ("Whether the lock was granted, and if so its fencing token", Granted)},
    query=_QUERY,
)
async def try_lock(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Take a lock, waiting for up to `waitInSeconds`."""
    body, lock = _read(_TRY_LOCK, request)
    taking = sidecar.locks.take(store, lock, _expiry(body), body.wait_in_seconds or 0, sidecar.draining)
    token = await unless_caller_leaves(request, taking, writes=True)
    return json_reply(Granted(bool(token), token))


@router.add(
    "POST",
    "/statecar/v1/{store}/renew",
    error_code="ERR_TRY_LOCK",
    apis=[Api.LOCK],
    body=Renew,
    replies={200: (_STATUSES, LockStatus)},
    query=_QUERY,
)
async def renew_lock(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Make a lock that the caller holds last for `expiryInSeconds` from now."""
    body, lock = _read(_RENEW, request)
    return json_reply(LockStatus(await sidecar.locks.renew(store, lock, _expiry(body))))


@router.add(
    "POST",
    "/v1.0-alpha1/unlock/{store}",
    error_code="ERR_UNLOCK",
    apis=[Api.UNLOCK],
    body=Unlock,
    replies={200: (_STATUSES, LockStatus)},
    query=_QUERY,
)
async def unlock(sidecar: Sidecar, request: Request, store: str) -> Reply:
    """Release a lock that the caller holds."""
    _, lock = _read(_UNLOCK, request)
    return json_reply(LockStatus(await sidecar.locks.release(store, lock)))


def _read(kind: Body[B], request: Request) -> tuple[B, Lock]:
    refuse_guards(request.metadata)
    members = _MEMBERS.decode(request.json_text())
    for name in members:  # Dapr skips an unknown field, but a mistyped wait must not pass for none
        if name.lower() != "waitinseconds" and name.lower().startswith("wait"):
            raise BadRequest(f"the field {text.quote(name)} is unknown: write waitInSeconds")
    body = kind.decode(
        msgspec.json.encode({_PROTOBUF_NAMES.get(name, name): members[name] for name in members})
    )
    return body, Lock(body.resource_id, body.lock_owner, request.metadata.get("partitionKey", ""))


def _expiry(body: Renew) -> int:
    try:
        return text.integer(str(body.expiry_in_seconds).removesuffix(".0"))
    except ValueError as error:
        raise BadRequest(f"expiryInSeconds {error}") from None
