"""The one table from errors to Dapr's status codes and error codes, on both protocols."""

from dataclasses import dataclass

from statecar import errors
from statecar.components.registry import NoActorStore
from statecar.errors import BulkFailure, Conflict, OutcomeUnknown, StateError
from statecar.service.updates.edits import OutOfBounds
from statecar.service.updates.locks import LockNotHeld, LockStoreNotFound
from statecar.service.updates.receipts import KeyReused
from statecar.state.keys import ReservedActorType
from statecar.transport.common.policy import ApiDenied

DOMAIN = "dapr.io"

# The most specific class of an error that is listed decides. No error code means the operation's own.
_TABLE: dict[type[StateError], tuple[int, str, str | None]] = {
    errors.TooLarge: (413, "RESOURCE_EXHAUSTED", "ERR_MALFORMED_REQUEST"),
    errors.TooManyOperations: (400, "INVALID_ARGUMENT", "ERR_STATE_STORE_TOO_MANY_TRANSACTIONS"),
    errors.UnknownOperation: (400, "UNIMPLEMENTED", "ERR_NOT_SUPPORTED_STATE_OPERATION"),
    errors.TransactionsNotSupported: (500, "UNIMPLEMENTED", "ERR_STATE_STORE_NOT_SUPPORTED"),
    errors.NotSupported: (400, "INVALID_ARGUMENT", "ERR_STATE_STORE_NOT_SUPPORTED"),
    errors.StoreReadOnly: (403, "PERMISSION_DENIED", "ERR_STATE_STORE_READ_ONLY"),
    ReservedActorType: (403, "PERMISSION_DENIED", "ERR_ACTOR_TYPE_RESERVED"),
    # daprd takes a denied route for a call to another app.
    ApiDenied: (404, "UNIMPLEMENTED", "ERR_DIRECT_INVOKE"),
    LockNotHeld: (412, "FAILED_PRECONDITION", None),
    OutOfBounds: (422, "FAILED_PRECONDITION", None),
    KeyReused: (422, "FAILED_PRECONDITION", None),
    LockStoreNotFound: (400, "INVALID_ARGUMENT", "ERR_LOCK_STORE_NOT_FOUND"),
    errors.BadRequest: (400, "INVALID_ARGUMENT", "ERR_MALFORMED_REQUEST"),
    errors.NoStores: (400, "FAILED_PRECONDITION", "ERR_STATE_STORE_NOT_CONFIGURED"),
    errors.StoreNotFound: (400, "INVALID_ARGUMENT", "ERR_STATE_STORE_NOT_FOUND"),
    NoActorStore: (400, "FAILED_PRECONDITION", "ERR_ACTOR_RUNTIME_NOT_FOUND"),
    errors.Misconfigured: (400, "FAILED_PRECONDITION", "ERR_STATE_STORE_NOT_CONFIGURED"),
    errors.Conflict: (409, "ABORTED", None),
    errors.Unavailable: (500, "UNAVAILABLE", None),
    errors.Overloaded: (503, "UNAVAILABLE", None),
    StateError: (500, "INTERNAL", None),
}


@dataclass(frozen=True)
class Failure:
    http_status: int
    grpc_status: str
    error_code: str
    reason: str
    message: str
    kind: type[StateError]
    """Of the error that decided these."""
    for_log: str
    """Its message if that can hold no key or value, and else the name of its class."""


def describe(error: StateError, operation_code: str) -> Failure:
    """`operation_code` is Dapr's code for a failure of the call, such as ERR_STATE_SAVE."""
    cause = _bulk_cause(error) if isinstance(error, BulkFailure) else error
    http_status, grpc_status, code = next(_TABLE[kind] for kind in type(cause).__mro__ if kind in _TABLE)
    code = code or operation_code
    for_log = str(cause) if cause.may_be_logged else type(cause).__name__
    return Failure(http_status, grpc_status, code, cause.reason or code, str(error), type(cause), for_log)


def _bulk_cause(bulk: BulkFailure) -> StateError:
    """A conflict only if every failure is one, and "nothing was written" only if that is so."""
    causes = [error for _, error in bulk.failures]
    if doubt := next((error for error in causes if isinstance(error, OutcomeUnknown)), None):
        return doubt
    if not (other := next((error for error in causes if not isinstance(error, Conflict)), None)):
        return causes[0]
    return other if len(causes) == bulk.total else errors.PartialWrite()
