"""Drives a small program that makes calls with one of Dapr's SDKs.

It gets one JSON command a line, with an `id` and an `op`, runs the commands concurrently, and answers each
with a line that has the `id` and either `result` or `status`, `reason` and `message`. Values are JSON text.

save         store, items                     an item has key, value, and perhaps etag, firstWrite and ttl
get          store, key -> value, etag
getBulk      store, keys -> key, value and etag of each
transact     store, items                     an item with no value is a delete
delete       store, key, etag
query        store, query -> keys
lock         store, key, owner -> whether it was granted
unlock       store, key, owner -> Dapr's number for the status
patientSave  store, key, timeoutMs, pingPort  through the SDK's stub, if the SDK hides these options;
                                              with pingPort, on a connection to it that has keepalive
cancel       call                             the id of a patientSave
"""

import itertools
import json
import subprocess
import threading
from concurrent.futures import Future

from tests.support.api import ApiError
from tests.support.sidecar import clean_environment

TOKEN = "sdk-token"


class SdkClient:
    def __init__(self, command, sidecar, name):
        self.name = name
        environment = clean_environment(
            DAPR_HTTP_PORT=str(sidecar.port),
            DAPR_GRPC_PORT=str(sidecar.grpc_port),
            DAPR_API_TOKEN=TOKEN,
            DAPR_CLIENT_TIMEOUT_SECONDS="60",
            no_proxy="127.0.0.1",
        )
        self._log_path = sidecar.folder / f"{name}.log"
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, text=True
            )
        self._ids = itertools.count(1)
        self._calls = {}
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read_answers, daemon=True)
        self._reader.start()

    def close(self):
        self._process.kill()
        self._process.wait()
        self._reader.join()

    def start(self, op, **fields):
        call = Future()
        with self._writing:
            call.id = next(self._ids)
            self._calls[call.id] = call
            print(json.dumps({"id": call.id, "op": op, **fields}), file=self._process.stdin, flush=True)
        return call

    def run(self, op, **fields):
        return self.start(op, **fields).result(120)

    def put(self, store, key, value, **options):
        self.run("save", store=store, items=[{"key": key, "value": json.dumps(value), **options}])

    def value(self, store, key):
        text = self.run("get", store=store, key=key).get("value")
        return json.loads(text) if text else None

    def etag(self, store, key):
        return self.run("get", store=store, key=key)["etag"]

    def _read_answers(self):
        for line in self._process.stdout:
            if line.startswith("{"):  # SDKs log there too
                answer = json.loads(line)
                call = self._calls.pop(answer["id"])
                if "status" in answer:
                    call.set_exception(ApiError(answer["status"], answer.get("reason"), answer["message"]))
                else:
                    call.set_result(answer.get("result"))
        for call in list(self._calls.values()):
            call.set_exception(RuntimeError(f"{self.name} exited:\n{self._log_path.read_text()[-3000:]}"))
