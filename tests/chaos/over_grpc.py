"""State calls through grpcio, with its retries off. The clients of one sidecar share a connection."""

import grpc
from msgspec import json

from statecar.transport.grpc import messages_pb2 as pb
from tests.chaos.history import Outcome
from tests.chaos.through_daprd import outcome_in_message
from tests.chaos.workload import STORE, Reply
from tests.support.grpc_api import CHANNEL_OPTIONS, CONCURRENCY, CONSISTENCY, DAPR, reason_of

_OUTCOMES = {
    grpc.StatusCode.ABORTED: Outcome.CONFLICT,
    grpc.StatusCode.INVALID_ARGUMENT: Outcome.REFUSED,
    grpc.StatusCode.FAILED_PRECONDITION: Outcome.REFUSED,
}


class OverGrpc:
    def __init__(self, sidecar):
        options = CHANNEL_OPTIONS | {"grpc.enable_retries": 0, "grpc.use_local_subchannel_pool": 0}
        self._channel = grpc.aio.insecure_channel(f"127.0.0.1:{sidecar.grpc_port}", [*options.items()])

    async def connect(self):
        await self._channel.channel_ready()

    async def close(self):
        await self._channel.close()

    def get(self, key, consistency):
        request = pb.GetStateRequest(store_name=STORE, key=key, consistency=CONSISTENCY[consistency])
        return self._call("GetState", request)

    def save(self, item):
        return self._call("SaveState", pb.StateItemsRequest(store_name=STORE, states=[_item(item)]))

    def delete(self, item):
        return self._call("DeleteState", pb.DeleteStateRequest(store_name=STORE, **_fields(item)))

    def transact(self, items):
        operations = [{"operation_type": "upsert", "request": _item(item)} for item in items]
        request = pb.ExecuteStateTransactionRequest(store_name=STORE, operations=operations)
        return self._call("ExecuteStateTransaction", request)

    async def _call(self, method, request):
        try:
            data = await self._channel.unary_unary(DAPR + method)(request.SerializeToString())
        except grpc.RpcError as error:
            # The client reports a broken connection as UNAVAILABLE too, but with no reason.
            is_refused = reason_of(error) in ("STORE_UNAVAILABLE", "OVERLOADED")
            outcome = _OUTCOMES.get(error.code()) or outcome_in_message(error.details() or "")
            return Reply(Outcome.REFUSED if is_refused else outcome, body=(error.details() or "").encode())
        found = pb.GetStateResponse.FromString(data)  # a write's reply is empty
        return Reply(Outcome.OK, found.etag or None, found.data)


def _fields(item):
    options = {
        "concurrency": CONCURRENCY[item["options"].get("concurrency")],
        "consistency": CONSISTENCY[item["options"]["consistency"]],
    }
    return {
        "key": item["key"],
        "options": options,
        "etag": {"value": item["etag"]} if "etag" in item else None,
    }


def _item(item):
    return pb.StateItem(value=json.encode(item["value"]), **_fields(item))
