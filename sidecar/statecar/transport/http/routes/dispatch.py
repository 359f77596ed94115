"""What every state route does around its handler: checks, errors, tracing and the API log."""

import asyncio
import re
from collections.abc import Coroutine
from time import perf_counter
from typing import Any

from statecar.errors import OutcomeUnknown, StateError, Unavailable
from statecar.state.budget import SMALL_BYTES, Use
from statecar.telemetry.log_limit import limited_logger
from statecar.telemetry.tally import Spending, Spent, tally, tally_if_any
from statecar.telemetry.tracing import is_traceparent
from statecar.transport.common.reporting import CALLER_LEFT, fail_with
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.http.replies import Reply, failure_reply
from statecar.transport.http.request import Request, path_part
from statecar.transport.http.routes import extra, locks, state
from statecar.transport.http.routes.conditions import condition_of
from statecar.transport.http.routes.routing import Route
from statecar.transport.http.routes.unapplied import (
    NOTABLE_HEADERS,
    check_headers,
    check_parameters,
    take_idempotency_key,
)

log = limited_logger(__name__)

ROUTES = (*state.router.routes, *extra.router.routes, *locks.router.routes)
_PERCENT = ord("%")  # `in` is much faster with an int than with bytes


class Dispatcher:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._tracer, self._policy = sidecar.tracer, sidecar.policy
        self._slow_seconds = sidecar.reporter.slow_seconds

    def call(self, route: Route, match: re.Match[bytes], request: Request) -> Coroutine[Any, Any, Reply]:
        """A failure, or a cancellation, becomes an error reply."""
        if self._tracer.spans or self._policy.logs_calls or b"traceparent" in request.headers:
            return self._run_observed(route, match, request)
        return self._run(route, match, request)

    async def _run_observed(self, route: Route, match: re.Match[bytes], request: Request) -> Reply:
        headers = request.headers
        if spans := self._tracer.spans:
            name = f"{request.method.decode()} {route.path}"
            with spans.call(name, headers.get(b"traceparent", b""), headers.get(b"tracestate", b"")) as call:
                reply = await self._run(route, match, request)
                call.finish({"http.response.status_code": reply.status}, failed=reply.status >= 500)
            reply.headers.append((b"traceparent", call.traceparent))
        else:
            reply = await self._run(route, match, request)
            if b"traceparent" in headers and is_traceparent(headers[b"traceparent"]):
                reply.headers.append((b"traceparent", headers[b"traceparent"]))
        if self._policy.logs_calls:  # the template, as a key may be personal data
            log.info("HTTP API called: %s %s %d", request.method.decode(), route.path, reply.status)
        return reply

    async def _run(self, route: Route, match: re.Match[bytes], request: Request) -> Reply:
        started = perf_counter()
        try:
            if self._policy.restricts:
                self._policy.check("http", route.apis)
            if request.query_string:
                request.parse_query()
                check_parameters(request.query, route)
            if not NOTABLE_HEADERS.isdisjoint(request.headers):
                check_headers(request.headers, route.headers, route.body is not None)
                request.condition = condition_of(request.headers)
                take_idempotency_key(request)
            request.only_reads = route.only_reads
            if not request.ended or request.room or request.failure:  # most bodies are here, and small
                with Spending(Spent.BODY):
                    await request.arrive()
            decode = bytes.decode if request.path.isascii() and _PERCENT not in request.path else path_part
            reply = await route.handler(self._sidecar, request, *map(decode, match.groups()))
            if len(reply.body) > SMALL_BYTES:
                request.reply_room = self._sidecar.claim(Use.REPLY, request.store_name)
                request.reply_room.charge(len(reply.body))
            return reply
        except StateError as error:
            return failure_reply(fail_with(error, route.error_code))
        except asyncio.CancelledError:
            return failure_reply(fail_with(self._cancelled(route), route.error_code))
        except Exception:
            log.exception("an HTTP call failed unexpectedly")
            doubt = OutcomeUnknown("the sidecar failed; its log has the cause")
            return failure_reply(fail_with(doubt, route.error_code))
        finally:
            if perf_counter() - started > self._slow_seconds or tally_if_any():
                self._report(route, request, perf_counter() - started)

    def _cancelled(self, route: Route) -> StateError:
        if not route.only_reads:
            return OutcomeUnknown("the sidecar stopped before the call finished")
        if not self._sidecar.draining.is_set():
            tally().fail(CALLER_LEFT)
        return Unavailable("the read stopped, as the sidecar did or its caller closed the connection")

    def _report(self, route: Route, request: Request, seconds: float) -> None:
        if noted := (reporter := self._sidecar.reporter).notable(seconds):
            api, trace = f"{request.method.decode()} {route.path}", request.headers.get(b"traceparent", b"")
            reporter.report(noted, seconds, request.store_name, route.error_code, api, trace)
