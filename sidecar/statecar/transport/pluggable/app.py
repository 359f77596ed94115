"""What sets daprd's socket apart from the gRPC port: other methods, other failures, and no token."""

from collections.abc import AsyncIterator

from google.protobuf.message import Message

from statecar.http2.stream import Stream
from statecar.pluggable import messages_pb2 as pb
from statecar.transport.common.failures import DOMAIN, Failure
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc.app import GrpcApp
from statecar.transport.grpc.messages_pb2 import ErrorInfo
from statecar.transport.grpc.wire.call import Call
from statecar.transport.grpc.wire.status import CallFailed, Code
from statecar.transport.pluggable.calls import ComponentCall, TwoWayCall
from statecar.transport.pluggable.daprd import Daprd
from statecar.transport.pluggable.methods import SERVICES

_REFLECTION_PATH = b"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
_LONGEST_DESCRIPTION = 500  # the trailers hold the message twice already, and clients drop those over 8 KiB


class PluggableApp(GrpcApp):
    def __init__(self, sidecar: Sidecar) -> None:
        super().__init__(sidecar)
        self._methods = {path: method for each in SERVICES for path, method in each.methods.items()}
        self._context = self._daprd = Daprd(sidecar)
        self._has_token = False  # daprd has checked the app's

    def start_call(self, large_calls: set[Call], stream: Stream) -> None:
        kind = TwoWayCall if stream.headers[b":path"] == _REFLECTION_PATH else ComponentCall
        stream.receiver = call = kind(self.sidecar, stream, large_calls)
        stream.task = stream.sender.loop.create_task(self._serve(call))

    def _failed(self, failure: Failure) -> CallFailed:
        return _EtagMismatch(failure) if failure.grpc_status == "ABORTED" else _DaprError(failure)

    def _open_stream(self, path: bytes, call: Call) -> AsyncIterator[Message] | None:
        return self._reflect(call) if isinstance(call, TwoWayCall) else None

    async def _reflect(self, call: TwoWayCall) -> AsyncIterator[Message]:
        async for request in call.messages(pb.ServerReflectionRequest):
            reply = pb.ServerReflectionResponse(valid_host=request.host, original_request=request)
            if request.HasField("list_services"):
                self._daprd.starts()  # it asks once, as it starts
                for name in dict.fromkeys(each.name for each in SERVICES):
                    reply.list_services_response.service.add(name=name)
            else:
                reply.error_response.error_code = Code.UNIMPLEMENTED
                reply.error_response.error_message = "this socket only lists its services"
            yield reply


class _EtagMismatch(CallFailed):
    """The one form that daprd takes for a conflict."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(Code.FAILED_PRECONDITION, failure.message)

    def detail(self) -> Message:
        description = str(self).removeprefix("possible etag mismatch: ")[
            :_LONGEST_DESCRIPTION
        ]  # daprd adds it
        return pb.BadRequest(field_violations=[{"field": "etag", "description": description}])


class _DaprError(CallFailed):
    """daprd passes on the HTTP status that this names. It often drops the reason, so the message has it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(Code[failure.grpc_status], f"{failure.reason}: {failure.message}", failure.reason)
        self._fields = {"kit_error": "true", "http_code": str(failure.http_status), "tag": failure.error_code}

    def detail(self) -> Message:
        return ErrorInfo(reason=self.reason, domain=DOMAIN, metadata=self._fields)
