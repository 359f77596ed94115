"""A sidecar that runs behind daprd, and a client of its socket that stands in for daprd."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from statecar.pluggable import messages_pb2 as pb
from tests.support.api import Api, ApiError, Found
from tests.support.daprd import Daprd
from tests.support.grpc_api import CHANNEL_OPTIONS, CONCURRENCY, CONSISTENCY
from tests.support.sidecar import Sidecar, component

PACKAGE = "dapr.proto.components.v1"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
_SERVICES = {
    "Transact": "TransactionalStateStore",
    "Query": "QueriableStateStore",
    "MultiMaxSize": "TransactionalStoreMultiMaxSize",
}


def statecar_component(name, store_type, version="v1", **metadata):
    """The edit by which a user adopts Statecar."""
    return component(name, "state.statecar", storeType=store_type, storeVersion=version, **metadata)


class SidecarBehindDaprd(Sidecar):
    def __init__(self, folder, *manifests, flags=(), env=None, **options):
        self._temporary = Path(tempfile.mkdtemp())  # a socket's path must be short
        self.socket = self._temporary / "sockets" / "statecar.sock"
        self.shared_environment = {"DAPR_COMPONENTS_SOCKETS_FOLDER": str(self.socket.parent), **(env or {})}
        flags = ["--behind-dapr", *flags]
        super().__init__(folder, *manifests, flags=flags, env=self.shared_environment, **options)

    def __exit__(self, *_):
        super().__exit__()
        shutil.rmtree(self._temporary)


class DaprdWithStatecar(Daprd):
    """A real daprd, and as `statecar` the sidecar behind it. Both get the same manifests."""

    def __init__(self, folder, *manifests, app_id="app", **options):
        self.statecar = SidecarBehindDaprd(folder, app_id=app_id)
        super().__init__(folder, *manifests, app_id=app_id, env=self.statecar.shared_environment, **options)

    def apply(self, *manifests):
        self.statecar.apply(*manifests)
        super().apply(*manifests)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.statecar)
            self.start()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stop()
        self.statecar.__exit__()


class SocketApi(Api):
    """Keys are whole, as daprd sends them."""

    def __init__(self, sidecar):
        options = CHANNEL_OPTIONS | {"grpc.primary_user_agent": "grpc-go/1.0"}
        self.channel = grpc.insecure_channel(f"unix://{sidecar.socket}", [*options.items()])

    def close(self):
        self.channel.close()

    def reflect(self, requests):
        serialize = pb.ServerReflectionRequest.SerializeToString
        stream = self.channel.stream_stream(REFLECTION, serialize, pb.ServerReflectionResponse.FromString)
        return stream(requests, timeout=60)

    def start(self, store, **properties):
        """What daprd does as it starts."""
        list(self.reflect(iter([pb.ServerReflectionRequest(list_services="*")])))
        self.init(store, **properties)

    def init(self, store, **properties):
        self.call(store, "Init", pb.InitRequest(metadata={"properties": properties}))

    def get(self, store, key, consistency=None):
        request = pb.GetRequest(key=key, consistency=CONSISTENCY[consistency])
        return _found(self.call(store, "Get", request, pb.GetResponse))

    def get_bulk(self, store, keys):
        request = pb.BulkGetRequest(items=[{"key": key} for key in keys])
        items = self.call(store, "BulkGet", request, pb.BulkGetResponse).items
        assert [item.key for item in items] == keys
        return [_found(item, item.error) for item in items]

    def save(self, store, items, retry=None):
        if len(items) == 1:
            self.call(store, "Set", _request(items[0]))
        else:
            self.call(store, "BulkSet", pb.BulkSetRequest(items=map(_request, items)))

    def delete(self, store, item):
        self.call(store, "Delete", _request(item))

    def delete_bulk(self, store, items):
        self.call(store, "BulkDelete", pb.BulkDeleteRequest(items=map(_request, items)))

    def transact(self, store, items, metadata=None):
        operations = [{"delete" if item.value is None else "set": _request(item)} for item in items]
        self.call(store, "Transact", pb.TransactionalStateRequest(operations=operations, metadata=metadata))

    def call(self, store, name, request, reply=pb.Empty):
        """A failure has the HTTP status that daprd reads from it."""
        path = f"/{PACKAGE}.{_SERVICES.get(name, 'StateStore')}/{name}"
        method = self.channel.unary_unary(path, type(request).SerializeToString, reply.FromString)
        try:
            return method(request, 60, [("x-component-instance", store)], wait_for_ready=True)
        except grpc.RpcError as error:
            raise _failure(error) from None


def _failure(error):
    (detail,) = rpc_status.from_call(error).details
    if detail.Unpack(conflict := error_details_pb2.BadRequest()):
        assert error.code().name == "FAILED_PRECONDITION"
        assert [each.field for each in conflict.field_violations] == ["etag"]
        return ApiError(409, "", error.details())
    detail.Unpack(info := error_details_pb2.ErrorInfo())
    assert info.metadata["kit_error"] == "true"
    return ApiError(int(info.metadata["http_code"]), info.reason, error.details())


def _found(reply, error=None):
    exists = reply.HasField("etag")
    return Found(
        reply.data if exists else None, reply.etag.value or None, dict(reply.metadata), error or None
    )


def _request(item):
    fields = {
        "key": item.key,
        "etag": None if item.etag is None else pb.Etag(value=item.etag),
        "metadata": item.metadata,
        "options": {
            "concurrency": CONCURRENCY[item.concurrency],
            "consistency": CONSISTENCY[item.consistency],
        },
    }
    return pb.DeleteRequest(**fields) if item.value is None else pb.SetRequest(value=item.value, **fields)
