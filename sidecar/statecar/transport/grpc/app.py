"""Answers gRPC calls, each in a task that is cancelled when its caller leaves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from time import perf_counter

from google.protobuf.message import Message

from statecar.errors import OutcomeUnknown, StateError, Unavailable
from statecar.http2.frames import Error
from statecar.http2.header_blocks import encode_block
from statecar.http2.request_headers import Headers
from statecar.http2.stream import Stream
from statecar.state.budget import SMALL_BYTES
from statecar.telemetry.log_limit import limited_logger
from statecar.telemetry.tally import Failed, tally, tally_if_any
from statecar.text import quote
from statecar.transport.common.failures import Failure, describe
from statecar.transport.common.reporting import BAD_TOKEN, CALLER_LEFT, DEADLINE_EXCEEDED, fail_with, mistake
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.methods import health, locks, state
from statecar.transport.grpc.methods import sidecar as sidecar_methods
from statecar.transport.grpc.methods.table import Method
from statecar.transport.grpc.wire import node_clients, trace_context
from statecar.transport.grpc.wire.call import Call
from statecar.transport.grpc.wire.framing import ACCEPTED_ENCODINGS, frame, timeout_seconds
from statecar.transport.grpc.wire.status import CallFailed, Code

log = limited_logger(__name__)

METHODS = (
    state.service.methods | locks.service.methods | sidecar_methods.service.methods | health.service.methods
)

SHUTTING_DOWN = "the sidecar is shutting down"
WRONG_PORT = b"this is the gRPC port; HTTP is on --dapr-http-port\n"

_MEDIA_TYPE = b"application/grpc"
_START = encode_block([(b":status", b"200"), (b"content-type", _MEDIA_TYPE)])
_ENCODINGS = encode_block([ACCEPTED_ENCODINGS])
_OK = encode_block([(b"grpc-status", b"0")])
_NOT_GRPC = encode_block([(b":status", b"415"), (b"content-type", b"text/plain")])
_EMPTY = frame(pb.Empty())
_SERVER_FAULTS = (Code.INTERNAL, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)

Outcome = bytes | CallFailed


class GrpcApp:
    """Serves the API. A subclass may serve other methods on the same wire."""

    def __init__(self, sidecar: Sidecar) -> None:
        self.sidecar = sidecar
        self._methods = METHODS
        self._context: object = sidecar
        """What each method's handler is given."""
        self._tracer, self._policy = sidecar.tracer, sidecar.policy
        self._reporter, self._slow_seconds = sidecar.reporter, sidecar.reporter.slow_seconds
        self._has_token = bool(sidecar.config.api_token)
        self._draining = sidecar.draining

    def start_call(self, large_calls: set[Call], stream: Stream) -> None:
        stream.receiver = call = Call(self.sidecar, stream, large_calls)
        stream.task = stream.sender.loop.create_task(self._serve(call))

    async def _serve(self, call: Call) -> None:
        stream = call.stream
        try:
            headers = stream.headers
            path = headers[b":path"]
            if headers[b":method"] != b"POST" or not headers.get(b"content-type", b"").startswith(
                _MEDIA_TYPE
            ):
                return await _refuse_plain_http(call)

            traceparent = b""
            if b"traceparent" in headers or b"grpc-trace-bin" in headers:
                traceparent = trace_context.traceparent_of(headers)
            outcome: Outcome
            if b"te" not in headers:  # the call could run, but its status might never reach the caller
                outcome = CallFailed(Code.INVALID_ARGUMENT, 'gRPC needs the header "te: trailers"')
                self._reporter.count(mistake("ERR_MALFORMED_REQUEST"))
            elif method := self._methods.get(path):
                if (spans := self._tracer.spans) and method.needs_token:
                    with spans.call(path.decode(), traceparent, headers.get(b"tracestate", b"")) as span:
                        code = _code(outcome := await self._answer(method, call))
                        attributes = {"rpc.system": "grpc", "rpc.grpc.status_code": code.value}
                        span.finish(attributes, failed=code in _SERVER_FAULTS)
                    traceparent = span.traceparent
                else:
                    outcome = await self._answer(method, call)
                if self._policy.logs_calls and method.needs_token:
                    log.info("gRPC API called: %s %s", path.decode(), _code(outcome).name)
            elif replies := self._open_stream(path, call):
                return await self._stream(call, replies)
            else:
                outcome = _unimplemented(path.decode(errors="replace"), headers)
                self._reporter.count(mistake(outcome.reason or "ERR_NOT_FOUND"))

            if headers.get(b"user-agent", b"").startswith(node_clients.USER_AGENT):
                with contextlib.suppress(asyncio.CancelledError):  # a shutdown ends the wait, not the reply
                    await node_clients.wait_until_safe(call)
            if not stream.task:  # the caller left, and the cancellation was swallowed
                return None
            start = _START + _ENCODINGS if b"grpc-encoding" in headers else _START
            if traceparent:
                start += encode_block(trace_context.reply_headers(traceparent))
            if isinstance(outcome, CallFailed):
                return await _fail(call, outcome, start)
            if stream.finish_at_once(start, outcome, _OK):
                return None
            call.release()  # the reply may have to wait for a slow reader
            await stream.send_headers(start)
            await stream.send_data(outcome)
            return await stream.finish(_OK)
        except Exception:
            log.exception("a gRPC reply failed unexpectedly")
            self._reporter.count(Failed("ERR_INTERNAL", OutcomeUnknown.reason, "server"))
            # A client takes this for the status INTERNAL, however much of the reply it has had.
            return stream.reset(Error.INTERNAL)

    async def _answer(self, method: Method, call: Call) -> Outcome:
        sidecar, headers = self.sidecar, call.stream.headers
        if (
            self._has_token
            and method.needs_token
            and not sidecar.accepts_token(headers.get(b"dapr-api-token", b""))
        ):
            self._reporter.count(BAD_TOKEN)
            return CallFailed(Code.UNAUTHENTICATED, "invalid api token", "Unauthorized")
        started, request = perf_counter(), None
        try:
            if self._draining.is_set() and method.needs_token:
                raise Unavailable(f"{SHUTTING_DOWN}; nothing was written")
            if self._policy.restricts:
                self._policy.check("grpc", method.apis)
            if b"grpc-timeout" not in headers:
                reply = await method.handler(
                    self._context, request := await call.message(method.request), headers
                )
            elif seconds := timeout_seconds(headers[b"grpc-timeout"]):
                # Most clients cancel the call at its deadline, but one that is frozen or cut off cannot.
                async with asyncio.timeout(seconds):
                    reply = await method.handler(
                        self._context, request := await call.message(method.request), headers
                    )
            else:
                raise TimeoutError
            if reply is None:
                return _EMPTY
            framed = reply if isinstance(reply, bytes) else frame(reply)
            if len(framed) > SMALL_BYTES:
                call.count_reply(request, len(framed))
            return framed
        except StateError as error:
            return self._failed(fail_with(error, method.error_code))
        except CallFailed as failed:
            tally().fail(mistake("ERR_MALFORMED_REQUEST"))
            return failed
        except TimeoutError:
            tally().fail(DEADLINE_EXCEEDED)
            return CallFailed(
                Code.DEADLINE_EXCEEDED, "the deadline passed; a write may still have been applied"
            )
        except asyncio.CancelledError:
            if not call.stream.task:
                tally().fail(CALLER_LEFT)
                raise
            return _in_doubt(method, "the sidecar stopped before the call finished")
        except Exception:
            log.exception("a gRPC call failed unexpectedly")
            return _in_doubt(method, "the sidecar failed; its log has the cause")
        finally:
            if call.item_room:
                call.item_room.release()
            if perf_counter() - started > self._slow_seconds or tally_if_any():
                self._report(method, call, request, perf_counter() - started)

    def _report(self, method: Method, call: Call, request: Message | None, seconds: float) -> None:
        if noted := self._reporter.notable(seconds):
            headers = call.stream.headers
            api, trace = headers[b":path"].decode(), trace_context.traceparent_of(headers)
            self._reporter.report(noted, seconds, call.store_name(request), method.error_code, api, trace)

    def _failed(self, failure: Failure) -> CallFailed:
        return CallFailed.of(failure)

    def _open_stream(self, path: bytes, call: Call) -> AsyncIterator[Message] | None:
        """The replies of a method that has many."""
        return self._watch_health(call) if path == health.WATCH_PATH else None

    async def _watch_health(self, call: Call) -> AsyncIterator[Message]:
        name = (await call.message(pb.HealthCheckRequest)).service
        call.release()
        async for update in health.watch(self.sidecar, name):
            yield update

    async def _stream(self, call: Call, replies: AsyncIterator[Message]) -> None:
        stream, unsent_start = call.stream, _START
        try:
            async for reply in replies:
                if unsent_start:
                    await stream.send_headers(unsent_start)
                    unsent_start = b""
                await stream.send_data(frame(reply))
                stream.sender.flush()
        except StateError as error:
            return await _fail(call, CallFailed.of(describe(error, "ERR_MALFORMED_REQUEST")), unsent_start)
        except CallFailed as failed:
            return await _fail(call, failed, unsent_start and unsent_start + _ENCODINGS)
        return await stream.finish(unsent_start + _OK)


def _code(outcome: Outcome) -> Code:
    return outcome.code if isinstance(outcome, CallFailed) else Code.OK


def _in_doubt(method: Method, cause: str) -> CallFailed:
    tally().fail(Failed(method.error_code, OutcomeUnknown.reason, "server"))
    return CallFailed(Code.INTERNAL, cause, OutcomeUnknown.reason)


def _unimplemented(path: str, headers: Headers) -> CallFailed:
    if path.startswith("/dapr.") or b"dapr-app-id" in headers:
        message = f"Statecar serves only Dapr's state and lock APIs, and {quote(path)} is not part of them"
        return CallFailed(Code.UNIMPLEMENTED, message, "ERR_API_UNIMPLEMENTED")
    return CallFailed(Code.UNIMPLEMENTED, f"there is no method {quote(path)}")


async def _refuse_plain_http(call: Call) -> None:
    """Waits for the request's end, as an earlier reply needs a reset, which a client may report instead."""
    with contextlib.suppress(StateError):
        await call.arrive()
    call.release()
    await call.stream.send_headers(_NOT_GRPC)
    await call.stream.send_data(WRONG_PORT)
    await call.stream.finish(encode_block([(b"grpc-status", b"%d" % Code.INVALID_ARGUMENT)]))


async def _fail(call: Call, failed: CallFailed, start: bytes) -> None:
    """In one block of headers: a client's retry policy applies only to a failure of that form."""
    call.release()
    await call.stream.finish(start + encode_block(failed.trailers()))
