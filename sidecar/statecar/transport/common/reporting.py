"""Counts the requests that fail, and logs those that are slow or that we failed, for every transport.

A transport times each request, and comes here only if it was slow or has a tally.
"""

import contextlib

from statecar.components.registry import Registry
from statecar.components.resiliency.breaker import BreakerOpen
from statecar.errors import BadRequest, Conflict, Misconfigured, NoStores, StateError, StoreNotFound
from statecar.telemetry.log_fields import Fields
from statecar.telemetry.log_limit import limited_logger
from statecar.telemetry.loop_lag import LoopLag
from statecar.telemetry.tally import Failed, Fault, Spent, Tally, take_tally, tally
from statecar.telemetry.tracing import Tracer
from statecar.transport.common.failures import Failure, describe

log = limited_logger(__name__)

CALLER_LEFT = Failed("", "CALLER_LEFT", "timeout")
DEADLINE_EXCEEDED = Failed("", "DEADLINE_EXCEEDED", "timeout")
"""These two take the error code of their operation."""
BAD_TOKEN = Failed("ERR_UNAUTHORIZED", "ERR_UNAUTHORIZED", "caller", "auth")
BAD_ORIGIN = Failed("ERR_ORIGIN_NOT_ALLOWED", "ERR_ORIGIN_NOT_ALLOWED", "caller", "origin")
HEAD_TOO_LARGE = Failed("ERR_MALFORMED_REQUEST", "TOO_LARGE", "caller", "size")

_REFUSAL_OF_REASON = {
    "OVERLOADED": "overload",
    "TOO_LARGE": "size",
    "DAPR_STATE_TOO_MANY_TRANSACTIONS": "size",
    "STORE_READ_ONLY": "read_only",
    "SCAN_LIMIT": "scan_limit",
    "API_DENIED": "denied",
}
STORE_REFUSALS = (*dict.fromkeys(_REFUSAL_OF_REASON.values()), "breaker")
NOT_FOUND_REASONS = (StoreNotFound.reason, NoStores.reason)

_OPERATION_OF_CODE = {
    "ERR_STATE_GET": "get",
    "ERR_STATE_SAVE": "set",
    "ERR_STATE_DELETE": "delete",
    "ERR_STATE_BULK_GET": "bulk_get",
    "ERR_STATE_BULK_DELETE": "bulk_delete",
    "ERR_STATE_TRANSACTION": "transaction",
    "ERR_STATE_QUERY": "query",
    "ERR_STATE_LIST": "list",
    "ERR_STATE_WATCH": "watch",
    "ERR_ACTOR_STATE_GET": "get",
    "ERR_ACTOR_STATE_TRANSACTION_SAVE": "transaction",
    "ERR_TRY_LOCK": "lock",
    "ERR_UNLOCK": "unlock",
}
OPERATION_CODES = tuple(_OPERATION_OF_CODE)


def mistake(error_code: str) -> Failed:
    """The caller's, with no reason beside its code."""
    return Failed(error_code, error_code, "caller")


def fail_with(error: StateError, operation_code: str) -> Failure:
    """`describe`, for the error that ends the request being served."""
    failure = describe(error, operation_code)
    tally().fail(labels_of(failure))
    return failure


def labels_of(failure: Failure) -> Failed:
    kind = failure.kind
    is_ours = issubclass(kind, Misconfigured | NoStores) or failure.http_status >= 500
    fault: Fault = "server" if is_ours and not issubclass(kind, BadRequest) else "caller"
    reason = "CONFLICT" if issubclass(kind, Conflict) else failure.reason
    refusal = "breaker" if kind is BreakerOpen else _REFUSAL_OF_REASON.get(reason, "")
    return Failed(failure.error_code, reason, fault, refusal, failure.for_log)


class Reporter:
    def __init__(self, registry: Registry, tracer: Tracer, slow_seconds: float) -> None:
        self.slow_seconds = slow_seconds
        self.lag = LoopLag()
        self._registry, self._metrics, self._tracer = registry, registry.metrics, tracer

    def notable(self, seconds: float) -> Tally | None:
        """Ends a request that took this long. Pass any result to `report`."""
        noted = take_tally()
        return noted if noted.failed or seconds - noted.asked_wait > self.slow_seconds else None

    def report(
        self, noted: Tally, seconds: float, store: str | None, code: str, api: str, traceparent: bytes
    ) -> None:
        """`store` is as the caller named it, or None if the API names none. `code` is the operation's."""
        if store is None and code.startswith("ERR_ACTOR"):
            with contextlib.suppress(StateError):
                store = self._registry.actor_store()
        store, failed = self._known(store), noted.failed
        if failed:
            self.count(failed if failed.error_code else failed._replace(error_code=code), store)
        is_slow = seconds - noted.asked_wait > self.slow_seconds
        if not (is_slow or (failed and failed.fault == "server")):
            return
        operation, outcome = _OPERATION_OF_CODE.get(code, "other"), failed.reason if failed else "OK"
        fields: dict[str, object] = {"store": store, "operation": operation, "api": api, "outcome": outcome}
        if failed and failed.cause and failed.fault == "server":
            fields["cause"] = failed.cause
        fields |= self._milliseconds(noted, seconds)
        fields["retries"] = noted.retries
        fields["keys_read"] = noted.keys_read or int(operation == "get" and not failed)
        if trace_id := self._tracer.trace_id(traceparent):
            fields["trace_id"] = trace_id
        if is_slow:
            self._metrics.slow_calls[store] += 1
            log.warning(Fields("slow call", **fields))
        else:
            log.warning(Fields("failed call", **fields))

    def count(self, failed: Failed, store: str | None = None) -> None:
        """Called directly for a request that is turned away before it reaches an operation."""
        metrics, store = self._metrics, self._known(store)
        has_lost_it = store in metrics.removed and failed.reason in NOT_FOUND_REASONS
        metrics.error_codes[failed.error_code] += 1
        metrics.errors[store, failed.reason, "server" if has_lost_it else failed.fault] += 1
        if failed.refusal:
            metrics.refusals[store, failed.refusal] += 1

    def _known(self, store: str | None) -> str:
        """Any other name is a caller's own text, which belongs in no label or log."""
        return store if store and self._registry.has_known(store) else ""

    def _milliseconds(self, noted: Tally, seconds: float) -> dict[str, int]:
        parts = {kind.value: noted.seconds.get(kind, 0.0) for kind in Spent}
        parts["asked_wait"] = noted.asked_wait
        rest = max(seconds - sum(parts.values()), 0.0)
        parts["lag"] = min(self.lag.in_the_last(seconds), rest)
        parts = {"total": seconds, "database": rest - parts["lag"], **parts}
        always = ("total", "database", Spent.ROOM, Spent.RETRY)
        return {
            f"{name}_ms": milliseconds
            for name, part in parts.items()
            if (milliseconds := round(1000 * part)) or name in always
        }
