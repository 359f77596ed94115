"""Every way in which a state call can fail.

StateError
├── BadRequest            the caller's input; nothing was written
│   ├── IllegalKey, TooLarge, TooManyOperations, UnknownOperation
│   ├── NotSupported      the store cannot honour an option
│   ├── StoreReadOnly     the Component or the app is read-only
│   └── Refused           the data rules it out: a bound, a patch, a lost lock or a used idempotency key
├── StoreNotFound
├── Misconfigured         the Component needs an edit
│   └── CredentialsRefused
├── Conflict              an ETag or create-only check failed, and nothing else
├── Unavailable           transient; nothing was written
│   └── Throttled, StatementTimeout
├── Overloaded            this sidecar is full; nothing was written
├── PartialWrite          a write of many keys stopped part of the way
├── OutcomeUnknown        the write may or may not have been applied
├── StoreFailure          the store answered with an error that a retry will not mend
│   └── UnreadableValue   one stored value cannot be decoded
└── BulkFailure           some items of a bulk write failed
"""

from collections.abc import Sequence

from statecar.text import quote


class StateError(Exception):
    """`reason` is the stable word that clients match on; the message is for people."""

    reason = ""
    is_transient = False
    """Whether another attempt may soon succeed."""
    may_be_logged = False
    """Whether the message is sure to quote no key or value, as a database's own words can."""


class BadRequest(StateError):
    pass


class IllegalKey(BadRequest):
    reason = "DAPR_STATE_ILLEGAL_KEY"


class TooLarge(BadRequest):
    reason = "TOO_LARGE"


class TooManyOperations(BadRequest):
    reason = "DAPR_STATE_TOO_MANY_TRANSACTIONS"


class UnknownOperation(BadRequest):
    pass


class NotSupported(BadRequest):
    reason = "NOT_SUPPORTED"


class TransactionsNotSupported(NotSupported):
    reason = "DAPR_STATE_TRANSACTIONS_NOT_SUPPORTED"


class StoreReadOnly(BadRequest):
    reason = "STORE_READ_ONLY"

    def __init__(self, cause: str) -> None:
        super().__init__(f"the store is read-only, as {cause}")


class Refused(BadRequest):
    pass


class StoreNotFound(StateError):
    reason = "DAPR_STATE_NOT_FOUND"


class NoStores(StoreNotFound):
    reason = "DAPR_STATE_NOT_CONFIGURED"


class Misconfigured(StateError):
    """`cause` is the CamelCase reason that the Component's Ready condition shows."""

    reason = "STORE_MISCONFIGURED"
    cause = "InvalidMetadata"

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause or self.cause


class CredentialsRefused(Misconfigured):
    cause = "CredentialsRefused"


class Conflict(StateError):
    """`key` is the stored key whose check failed, where the store says which."""

    def __init__(self, key: str = "") -> None:
        super().__init__("possible etag mismatch")
        self.key = key


class Unavailable(StateError):
    reason = "STORE_UNAVAILABLE"
    is_transient = True


class Throttled(Unavailable):
    """`retry_after` is the wait, in seconds, that the service asked for."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StatementTimeout(Unavailable):
    """The database stopped a statement that ran longer than it allows."""


class Overloaded(StateError):
    reason = "OVERLOADED"
    may_be_logged = True


class PartialWrite(StateError):
    reason = "PARTIAL_WRITE"


class OutcomeUnknown(StateError):
    reason = "OUTCOME_UNKNOWN"
    is_transient = True


class StoreFailure(StateError):
    reason = "STORE_FAILURE"


class UnreadableValue(StoreFailure):
    reason = "VALUE_UNREADABLE"


class BulkFailure(StateError):
    def __init__(self, failures: Sequence[tuple[str, StateError]], total: int) -> None:
        causes = "; ".join(f"key {quote(key)}: {error}" for key, error in failures)
        super().__init__(f"{len(failures)} of {total} items failed: {causes}")
        self.failures = failures
        self.total = total
