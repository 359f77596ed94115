"""Every way in which a call can fail."""

import json


class StatecarError(Exception):
    may_have_written = False
    """False is a promise that the call changed nothing."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        """The sidecar's word for the cause, such as SCAN_LIMIT."""


class BadRequest(StatecarError):
    """Bad input, a missing or misconfigured store, or a call that is not allowed."""


class Conflict(StatecarError):
    """An ETag, `if_absent` or `Check` did not hold."""


class OutOfBounds(StatecarError):
    """An increment would have passed its `min` or `max`."""


class PatchFailed(StatecarError):
    """The patch does not apply to the value."""


class IdempotencyKeyReused(StatecarError):
    """The key has been used for another request."""


class LockBusy(StatecarError):
    """Another owner held the lock for the whole wait."""


class LockNotHeld(StatecarError):
    """The write needed a lock that has expired or been released."""


class LockLost(StatecarError):
    """The lock was lost before its block ended. The writes that succeeded in the block stand."""

    may_have_written = True


class Unavailable(StatecarError):
    """The sidecar or the store is down or full. Try again."""


class StoreFailure(StatecarError):
    """A read failed in a way that a retry will not mend."""


class OutcomeUnknown(StatecarError):
    """The write may have been applied. Read to find out, or repeat it under the same idempotency key."""

    may_have_written = True


_BY_REASON: dict[str, type[StatecarError]] = {
    "OUT_OF_BOUNDS": OutOfBounds,
    "PATCH_FAILED": PatchFailed,
    "IDEMPOTENCY_KEY_REUSED": IdempotencyKeyReused,
    "LOCK_NOT_HELD": LockNotHeld,
    "STORE_UNAVAILABLE": Unavailable,
    "OVERLOADED": Unavailable,
    "VALUE_UNREADABLE": StoreFailure,
    "DAPR_STATE_TRANSACTIONS_NOT_SUPPORTED": BadRequest,
}


def error_in(status: int, body: bytes, *, writes: bool) -> StatecarError:
    if status == 401:
        return BadRequest("the sidecar wants its API token: set DAPR_API_TOKEN")
    try:
        content = json.loads(body)
        message = content["message"]
        reason = (content.get("details") or [{}])[0].get("reason") or content["errorCode"]
    except (ValueError, LookupError, TypeError, AttributeError):
        message, reason = f"the reply was {status}: {body[:200]!r}", ""
    if reason in _BY_REASON:
        return _BY_REASON[reason](message, reason)
    if status == 409:
        return Conflict(message, reason)
    if status < 500 or status == 501:
        return BadRequest(message, reason)
    return (OutcomeUnknown if writes else StoreFailure)(message, reason)
