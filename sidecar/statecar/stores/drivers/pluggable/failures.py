"""What a store's gRPC status says of a call."""

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from statecar.errors import (
    BadRequest,
    Conflict,
    CredentialsRefused,
    NotSupported,
    OutcomeUnknown,
    StateError,
    TooLarge,
    Unavailable,
)
from statecar.pluggable import messages_pb2 as messages

_REFUSALS: dict[StatusCode, type[StateError]] = {
    StatusCode.INVALID_ARGUMENT: BadRequest,
    StatusCode.UNIMPLEMENTED: NotSupported,
    StatusCode.UNAUTHENTICATED: CredentialsRefused,
    StatusCode.PERMISSION_DENIED: CredentialsRefused,
}


def meaning(error: grpc.aio.AioRpcError, method: str, write: bool) -> StateError:
    code, said = error.code(), error.details() or ""
    if (
        write
        and code in (StatusCode.FAILED_PRECONDITION, StatusCode.INVALID_ARGUMENT)
        and _blames_etag(error)
    ):
        return Conflict()
    # Whole and unescaped, so that a secret in it is found and removed.
    message = f"the store's {method.rpartition('/')[2]} failed with {code.name}: {said}"
    if code is StatusCode.RESOURCE_EXHAUSTED and write and "larger than max" in said:
        return TooLarge(message)
    # Even UNAVAILABLE may come after the write, from the store's database or from a broken connection.
    return _REFUSALS.get(code, OutcomeUnknown if write else Unavailable)(message)


def _blames_etag(error: grpc.aio.AioRpcError) -> bool:
    status = error.trailing_metadata().get("grpc-status-details-bin")
    try:
        details = messages.Status.FromString(status).details if isinstance(status, bytes) else ()
        return any(
            violation.field == "etag"
            for detail in details
            if detail.type_url.endswith("/google.rpc.BadRequest")
            for violation in messages.BadRequest.FromString(detail.value).field_violations
        )
    except DecodeError:
        return False
