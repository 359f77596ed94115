"""Runs the commands of ../client.py with Dapr's Python SDK."""

import functools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from dapr.clients import DaprClient
from dapr.clients.exceptions import DaprGrpcError
from dapr.clients.grpc._request import TransactionalStateOperation, TransactionOperationType
from dapr.clients.grpc._state import Concurrency, StateItem, StateOptions
from dapr.conf import settings
from dapr.proto import api_service_v1, api_v1

dapr = DaprClient()
cancellable = {}
printing = threading.Lock()


def save(command):
    if len(items := command["items"]) > 1:
        states = [StateItem(item["key"], item["value"], item.get("etag")) for item in items]
        dapr.save_bulk_state(command["store"], states)
        return
    [item] = items
    options = StateOptions(concurrency=Concurrency.first_write) if item.get("firstWrite") else None
    metadata = {"ttlInSeconds": item["ttl"]} if "ttl" in item else {}
    dapr.save_state(command["store"], item["key"], item["value"], item.get("etag"), options, metadata)


def get(command):
    found = dapr.get_state(command["store"], command["key"])
    return {"value": found.text(), "etag": found.etag}


def get_bulk(command):
    items = dapr.get_bulk_state(command["store"], command["keys"]).items
    return [{"key": item.key, "value": item.text(), "etag": item.etag} for item in items]


def transact(command):
    kinds = {True: TransactionOperationType.upsert, False: TransactionOperationType.delete}
    operations = [
        TransactionalStateOperation(item["key"], item.get("value"), item.get("etag"), kinds["value" in item])
        for item in command["items"]
    ]
    dapr.execute_state_transaction(command["store"], operations)


def delete(command):
    dapr.delete_state(command["store"], command["key"], command.get("etag"))


def query(command):
    return [row.key for row in dapr.query_state(command["store"], command["query"]).results]


def lock(command):
    return dapr.try_lock(command["store"], command["key"], command["owner"], 600).success


def unlock(command):
    return dapr.unlock(command["store"], command["key"], command["owner"]).status.value


@functools.cache
def pinging_stub(port):
    options = {"keepalive_time_ms": 10_000, "keepalive_timeout_ms": 8000, "http2.ping_timeout_ms": 8000}
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [(f"grpc.{k}", v) for k, v in options.items()])
    return api_service_v1.DaprStub(channel)


def patient_save(command):
    request = api_v1.SaveStateRequest(
        store_name=command["store"], states=[{"key": command["key"], "value": b"{}"}]
    )
    timeout = command["timeoutMs"] / 1000 if "timeoutMs" in command else None
    stub = pinging_stub(command.get("pingPort", settings.DAPR_GRPC_PORT))
    call = stub.SaveState.future(request, timeout, [("dapr-api-token", settings.DAPR_API_TOKEN)])
    cancellable[command["id"]] = call
    call.result()


def cancel(command):
    cancellable[command["call"]].cancel()


OPERATIONS = {
    "save": save,
    "get": get,
    "getBulk": get_bulk,
    "transact": transact,
    "delete": delete,
    "query": query,
    "lock": lock,
    "unlock": unlock,
    "patientSave": patient_save,
    "cancel": cancel,
}


def run(command):
    try:
        answer = {"result": OPERATIONS[command["op"]](command)}
    except grpc.RpcError as error:
        failure = error if isinstance(error, DaprGrpcError) else DaprGrpcError(error)
        answer = {"status": failure.code().name, "reason": failure.error_code(), "message": failure.details()}
    except grpc.FutureCancelledError:
        answer = {"status": "CANCELLED", "message": ""}
    except Exception as error:
        answer = {"status": "CLIENT_FAULT", "message": repr(error)}
    with printing:
        print(json.dumps({"id": command["id"], **answer}), flush=True)


with ThreadPoolExecutor(64) as pool:
    for line in sys.stdin:
        pool.submit(run, json.loads(line))
