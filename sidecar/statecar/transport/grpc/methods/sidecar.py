"""Dapr's metadata and shutdown methods."""

from statecar.components.definitions.configuration import Api
from statecar.http2.request_headers import Headers
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.methods.table import DAPR_SERVICE, Service

service = Service[Sidecar](DAPR_SERVICE)


@service.add("GetMetadata", pb.Empty, api=Api.METADATA)
async def get_metadata(sidecar: Sidecar, _request: pb.Empty, _headers: Headers) -> pb.GetMetadataResponse:
    from google.protobuf import json_format

    return json_format.ParseDict(sidecar.metadata(), pb.GetMetadataResponse(), ignore_unknown_fields=True)


@service.add("SetMetadata", pb.SetMetadataRequest, api=Api.METADATA)
async def set_metadata(sidecar: Sidecar, request: pb.SetMetadataRequest, _headers: Headers) -> None:
    sidecar.set_attribute(request.key, request.value)


@service.add("Shutdown", pb.Empty, api=Api.SHUTDOWN)
async def shutdown(sidecar: Sidecar, _request: pb.Empty, headers: Headers) -> None:
    sidecar.shut_down(headers.get(b"dapr-force-shutdown", b"").decode("latin-1"))
